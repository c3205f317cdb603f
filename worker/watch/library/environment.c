/* Keeps three variables right, in this process and in the programs that it starts. */
#include "watch.h"

enum variable { CARDS, CARD_ORDER, PRELOAD, OTHER };
static const char *const NAMES[] = {"CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "LD_PRELOAD"};
static const char BY_BUS[] = "PCI_BUS_ID"; /* in any other order, the job's numbers would be other cards */

/* Return which variable a name, or a NAME=VALUE, is. */
static enum variable variable_of(const char *text) {
    for (enum variable one = CARDS; text && one < OTHER; one++) {
        size_t length = strlen(NAMES[one]);
        if (!strncmp(text, NAMES[one], length) && (!text[length] || text[length] == '=') && setting("=cards=")) return one;
    }
    return OTHER;
}

/* Write the user's own libraries and then, if it `preloads`, this one. Some, such as allocators, must come first. */
static bool preload_list(const char *given, bool preloads, char *out) {
    char word[PATH_MAX];
    *out = '\0';
    for (size_t length; given && *given; given += length + (given[length] != '\0')) {
        if ((length = strcspn(given, ": ")) >= PATH_MAX) return false;
        *(char *)mempcpy(word, given, length) = '\0';
        if (strcmp(name_of(word), name_of(library_path)) == 0) {
            /* Another job's library is that of a queue inside this job, or else was passed on from another node. */
            if (!preloads || !strcmp(word, library_path) || !exists(word)) continue;
            preloads = false;
        }
        if (length && !JOIN(out, out, *out ? ":" : "", word)) return false;
    }
    return !preloads || JOIN(out, out, *out ? ":" : "", library_path);
}

/* Write the value to use in place of `given`, which is NULL if the variable is unset. */
static bool guard(enum variable variable, const char *given, bool preloads, char *out) {
    int saved = errno;
    bool is_written = variable == CARDS        ? own_cards(given, out)
                      : variable == CARD_ORDER ? JOIN(out, BY_BUS)
                                               : variable == PRELOAD && preload_list(given, preloads, out);
    errno = saved;
    return is_written;
}

/* Fill `out`, which has room for GUARDED_VARIABLES more than `given`, with the environment for a new program. */
void guard_environment(char *const given[], bool preloads, char *out[], char buffers[][PATH_MAX]) {
    char *settings[OTHER] = {NULL}, value[PATH_MAX];
    bool is_empty = !given || !*given;
    for (; given && *given; given++) {
        enum variable variable = strchr(*given, '=') ? variable_of(*given) : OTHER;
        if (variable == OTHER) *out++ = *given;
        else if (!settings[variable]) settings[variable] = *given;
    }
    for (enum variable one = CARDS; one < OTHER; one++) {
        if (is_empty && one != PRELOAD && preloads) continue; /* it stays empty, and `getenv` below answers CUDA */
        if (!guard(one, settings[one] ? strchr(settings[one], '=') + 1 : NULL, preloads, value)) {
            if (settings[one]) *out++ = settings[one];
        } else if ((*value || one != PRELOAD) && JOIN(buffers[one], NAMES[one], "=", value)) {
            *out++ = buffers[one];
        }
    }
    *out = NULL;
}

WRAPS(setenv) WRAPS(putenv) WRAPS(unsetenv)

static int set_guarded(enum variable variable, const char *given, int overwrite) {
    char value[PATH_MAX];
    bool is_guarded = guard(variable, given, exists(library_path), value);
    return REAL(setenv)(NAMES[variable], is_guarded ? value : given ? given : "", overwrite);
}

/* A program that we did not see start, as by `system` or by a static launcher, may have been given any cards. */
void guard_own_environment(void) {
    for (enum variable one = CARDS; one < PRELOAD; one++)
        if (secure_getenv(NAMES[one])) set_guarded(one, secure_getenv(NAMES[one]), true);
}

EXPORT int setenv(const char *name, const char *value, int overwrite) {
    enum variable variable = variable_of(name);
    return variable == OTHER || strchr(name, '=') ? REAL(setenv)(name, value, overwrite)
                                                  : set_guarded(variable, value, overwrite);
}

EXPORT int putenv(char *text) {
    enum variable variable = variable_of(text);
    if (variable == OTHER) return REAL(putenv)(text);
    return set_guarded(variable, strchr(text, '=') ? strchr(text, '=') + 1 : NULL, true);
}

EXPORT int unsetenv(const char *name) {
    enum variable variable = variable_of(name);
    return variable == OTHER || strchr(name, '=') ? REAL(unsetenv)(name) : set_guarded(variable, NULL, true);
}

/* It does not look the real getenv up, since allocators call this while dlsym waits for them. */
EXPORT char *getenv(const char *name) {
    char *value = secure_getenv(name);
    enum variable variable = value ? OTHER : variable_of(name);
    return variable == CARDS ? (char *)setting("=cards=") : variable == CARD_ORDER ? (char *)BY_BUS : value;
}
