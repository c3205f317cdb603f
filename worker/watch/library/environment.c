/* Keeps three variables right, in this process and in the programs that it starts. */
#include "watch.h"

enum variable { CARDS, CARD_ORDER, PRELOAD, OTHER };
static const char *const NAMES[] = {"CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "LD_PRELOAD"};
static const char BY_BUS[] = "PCI_BUS_ID"; /* in any other order, the job's numbers would be other cards */
enum { MAX_GIVEN_CARDS_BYTES = 4096, NAME_BYTES = sizeof "CUDA_VISIBLE_DEVICES=" };

/* Return which variable a name is, if `end` is NUL, or which one a NAME=VALUE sets, if `end` is the equals sign. */
static enum variable variable_of(const char *text, char end) {
    for (enum variable one = CARDS; is_watching && text && one < OTHER; one++) {
        if (has_prefix(text, NAMES[one]) && text[strlen(NAMES[one])] == end) return one;
    }
    return OTHER;
}

/* Return a variable's value in an environment, or NULL. */
static const char *value_in(char *const env[], enum variable variable) {
    for (; env && *env; env++) {
        if (variable_of(*env, '=') == variable) return strchr(*env, '=') + 1;
    }
    return NULL;
}

/* Write the user's own libraries and then, if it `preloads`, this one. Some, such as allocators, must come first. */
static void preload_list(const char *given, bool preloads, char *out) {
    char *end = out;
    for (size_t length; given && *given; given += length + (given[length] != '\0')) {
        if (!(length = strcspn(given, ": "))) continue;
        put(end, given, length);
        if (strcmp(name_of(end), name_of(library_path)) == 0) {
            /* Another job's library is that of a queue inside this job, or else was passed on from another node. */
            if (!preloads || strcmp(end, library_path) == 0 || !exists(end)) continue;
            preloads = false;
        }
        end = put(end + length, ":", 1);
    }
    if (preloads) strcpy(end, library_path);
    else end[end > out ? -1 : 0] = '\0';
}

/* Return how many bytes are enough for what `guard` writes. */
static size_t room_for(enum variable variable, const char *given) {
    if (variable == CARDS) return strnlen(given ? given : "", MAX_GIVEN_CARDS_BYTES) + strlen(setting("=cards=")) + 2;
    if (variable == PRELOAD) return strlen(given ? given : "") + strlen(library_path) + 2;
    return sizeof BY_BUS;
}

/* Write the value to use in place of `given`, which is NULL if the variable is unset. */
static void guard(enum variable variable, const char *given, bool preloads, char *out) {
    if (variable == CARDS) own_cards(given, out, room_for(variable, given));
    else if (variable == PRELOAD) preload_list(given, preloads, out);
    else strcpy(out, BY_BUS);
}

/* Return how many bytes `guard_environment` needs for its `texts`. */
size_t room_for_variables(char *const given[]) {
    size_t room = 0;
    for (enum variable one = CARDS; one < OTHER; one++) room += NAME_BYTES + room_for(one, value_in(given, one));
    return room;
}

/* Fill `out`, which has room for GUARDED_VARIABLES more than `given`, with the environment for a new program. */
void guard_environment(char *const given[], bool preloads, char *out[], char *texts) {
    for (char *const *text = given; text && *text; text++) {
        if (variable_of(*text, '=') == OTHER) *out++ = *text;
    }
    /* A program that is to have no variables gets only the library, whose `getenv` tells CUDA the job's cards. */
    bool stays_empty = preloads && (!given || !*given);
    for (enum variable one = stays_empty ? PRELOAD : CARDS; one < OTHER; one++) {
        char *value = texts + join(texts, NAME_BYTES, NAMES[one], "=", (char *)NULL);
        guard(one, value_in(given, one), preloads, value);
        if (*value || one != PRELOAD) *out++ = texts;
        texts = value + strlen(value) + 1;
    }
    *out = NULL;
}

static int set_guarded(enum variable variable, const char *given) {
    int saved = errno;
    char value[room_for(variable, given)];
    guard(variable, given, variable == PRELOAD && exists(library_path), value);
    errno = saved;
    const char *now = value_in(environ, variable);
    return now && strcmp(now, value) == 0 ? 0 : REAL(setenv)(NAMES[variable], value, true);
}

/* A program that we did not see start, as by a static launcher, may have been given any cards. */
void guard_own_environment(void) {
    for (enum variable one = CARDS; one < PRELOAD; one++) {
        if (value_in(environ, one)) set_guarded(one, value_in(environ, one));
    }
}

/* glibc's `system` and `popen` start their shell without passing through exec.c. */
static void guard_for_shell(void) {
    for (enum variable one = CARDS; is_watching && one < OTHER; one++) set_guarded(one, value_in(environ, one));
}

EXPORT int system(const char *command) {
    guard_for_shell();
    return REAL(system)(command);
}

EXPORT FILE *popen(const char *command, const char *mode) {
    guard_for_shell();
    return REAL(popen)(command, mode);
}

EXPORT int setenv(const char *name, const char *value, int overwrite) {
    enum variable variable = variable_of(name, '\0');
    if (variable == OTHER) return REAL(setenv)(name, value, overwrite);
    return overwrite || !value_in(environ, variable) ? set_guarded(variable, value) : 0;
}

EXPORT int unsetenv(const char *name) {
    enum variable variable = variable_of(name, '\0');
    /* Some programs empty their environment by unsetting the first variable until none is left. */
    if (variable == OTHER || !environ || variable_of(*environ, '=') == variable) return REAL(unsetenv)(name);
    return set_guarded(variable, NULL);
}

EXPORT int putenv(char *text) {
    if (variable_of(text, '\0') != OTHER) return unsetenv(text);
    enum variable variable = variable_of(text, '=');
    return variable == OTHER ? REAL(putenv)(text) : set_guarded(variable, strchr(text, '=') + 1);
}

/* It does not use REAL, since allocators call this while dlsym waits for them. */
EXPORT char *getenv(const char *name) {
    char *value = secure_getenv(name);
    enum variable unset = value ? OTHER : variable_of(name, '\0');
    if (unset == CARDS) return (char *)setting("=cards=");
    return unset == CARD_ORDER ? (char *)BY_BUS : value;
}
