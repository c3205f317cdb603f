/* Starts programs with the job's cards and with this library, and notes those that the library cannot see into. */
#include "watch.h"

#include <elf.h>
#include <spawn.h>

enum { HEAD_BYTES = 256 }; /* as much of a script's first line as the kernel reads */
/* What the library can see of a program that is about to start. */
enum sight {
    MISSING,
    SEEN,
    STATIC,        /* it loads no library, though its children may */
    FOREIGN,       /* it would fail on this library, or take it where that does harm */
    EDITED_SCRIPT, /* it is frozen, and its live twin differs */
};

/* Which of the many calls was made, and those of its arguments that only some have. */
struct launch {
    enum { BY_PATH, BY_NAME, BY_FD } how;
    int fd, flags; /* for BY_FD, as execveat takes them */
    bool spawns;
    pid_t *pid;
    const posix_spawn_file_actions_t *actions;
    const posix_spawnattr_t *attributes;
};

static int call_real(const struct launch *launch, const char *file, char *const words[], char *const env[]) {
    if (launch->spawns) {
        __auto_type spawn = launch->how == BY_NAME ? REAL(posix_spawnp) : REAL(posix_spawn);
        return spawn(launch->pid, file, launch->actions, launch->attributes, words, env);
    }
    if (launch->how == BY_FD && file && !*file && launch->flags == AT_EMPTY_PATH)
        return REAL(fexecve)(launch->fd, words, env);
    if (launch->how == BY_FD) return syscall(SYS_execveat, launch->fd, file, words, env, launch->flags);
    return launch->how == BY_NAME ? REAL(execvpe)(file, words, env) : REAL(execve)(file, words, env);
}

/* Tell a program's kind by the loader that it names. One for 32 bits or for musl cannot load this library. */
static enum sight sight_into(int fd) {
    Elf64_Ehdr header;
    Elf64_Phdr part;
    if (syscall(SYS_pread64, fd, &header, sizeof header, 0L) != sizeof header || memcmp(&header, ELFMAG, SELFMAG))
        return SEEN;
    if (header.e_ident[EI_CLASS] != ELFCLASS64) return FOREIGN;
    for (size_t i = 0; i < header.e_phnum; i++) {
        if (syscall(SYS_pread64, fd, &part, sizeof part, header.e_phoff + i * sizeof part) != sizeof part) break;
        if (part.p_type != PT_INTERP) continue;
        char loader[HEAD_BYTES] = "";
        syscall(SYS_pread64, fd, loader, sizeof loader - 1, part.p_offset);
        return strstr(loader, "ld-musl") ? FOREIGN : SEEN;
    }
    return STATIC;
}

static size_t count_of(char *const words[]) {
    size_t count = 0;
    while (words && words[count]) count++;
    return count;
}

/* The kernel would take the interpreter from the live script's first line, or find no file. So do its part here. */
static int run_script(struct launch *launch, char *head, char *path, char *const words[], char *const env[]) {
    if (!has_prefix(head, "#!")) { /* execvp runs such a file with sh, and the other forms leave that to their caller */
        errno = ENOEXEC;
        if (launch->spawns) return errno;
        if (launch->how != BY_NAME) return -1;
        strcpy(head, "#!/bin/sh");
    }
    char *interpreter = head + 2 + strspn(head + 2, " \t"), *end = interpreter + strcspn(interpreter, "\n");
    while (end > interpreter && strchr(" \t", end[-1])) end--;
    *end = '\0';
    char *argument = interpreter + strcspn(interpreter, " \t");
    if (*argument) *argument++ = '\0';
    argument += strspn(argument, " \t");

    size_t count = count_of(words), used = 0;
    char *longer[count + 4];
    longer[used++] = interpreter;
    if (*argument) longer[used++] = argument;
    longer[used++] = path;
    for (size_t i = 1; i < count; i++) longer[used++] = words[i];
    longer[used] = NULL;
    launch->how = BY_PATH;
    return call_real(launch, interpreter, longer, env);
}

/* Return whether the program is a container engine's client, or may start one as `sudo docker` does. */
static bool needs_shim(const char *path, char *const words[]) {
    bool is_named = has_state("!", name_of(path), SHIMMED);
    for (size_t i = 1, count = count_of(words); i < count; i++) is_named |= has_state("!", name_of(words[i]), SHIMMED);
    return is_named && setting("=shim=");
}

/* Start the shim, which fills in the job's cards and then becomes the engine. See worker/supervision/containers/. */
static int run_shim(struct launch *launch, char *path, char *const words[], char *const env[]) {
    char *python = (char *)setting("=python="), *shim = (char *)setting("=shim=");
    char *first[] = {python, "-I", "-S", "-Xutf8", shim, library_path, path};
    size_t count = count_of(words), used = sizeof first / sizeof *first;
    char *longer[used + count + 2];
    memcpy(longer, first, sizeof first);
    longer[used++] = count ? words[0] : path;
    for (size_t i = 1; i < count; i++) longer[used++] = words[i];
    longer[used] = NULL;
    launch->how = BY_PATH;
    if (!exists(python) || !exists(shim)) { /* without the shim, the container could take anyone's card */
        JOINED(error, "gpuqueue: a job's containers start through ", python, " and ", shim,
               ", which this user cannot read.\nInstall the worker where every user can.\n");
        syscall(SYS_write, STDERR_FILENO, error, strlen(error));
    }
    return call_real(launch, python, longer, env);
}

/* Return whether the kernel, which sees only the live files, would run this frozen script otherwise or not at all. */
static bool differs_from_live(const char *key) {
    JOINED(live, root_of(key), key + 1);
    return syscall(SYS_faccessat, AT_FDCWD, live, X_OK) < 0 || is_edited(key);
}

/* Read the start of the program at `path`, and work out how it has to be started. */
static OWN_FRAME enum sight look_at(const char *path, char head[static HEAD_BYTES]) {
    char buffer[PATH_MAX];
    const char *served = route_read(AT_FDCWD, path, true, buffer);
    struct stat found;
    if (sys_stat(AT_FDCWD, served, &found, 0) < 0 || !S_ISREG(found.st_mode) || !(found.st_mode & 0111)) return MISSING;
    if (has_state("!", name_of(path), LEAVES) || has_state("!", name_of(path), SHIMMED)) return FOREIGN;
    if (has_state("!", name_of(path), HARMLESS)) return SEEN;
    int fd = sys_open(AT_FDCWD, served, O_RDONLY, 0);
    if (fd < 0) return SEEN;
    syscall(SYS_read, fd, head, HEAD_BYTES - 1);
    enum sight sight = sight_into(fd);
    sys_close(fd);
    bool is_frozen_script = served == buffer && !has_prefix(head, ELFMAG);
    return is_frozen_script && differs_from_live(served + strlen(watch_folder)) ? EDITED_SCRIPT : sight;
}

/* Find the program among the files as the job sees them, in the first of these folders that has it. */
static enum sight find_program(const char *folders, const char *name, char *path, char head[static HEAD_BYTES]) {
    for (;; folders++) {
        size_t length = strcspn(folders, ":");
        if (length < PATH_MAX) {
            char *end = put(path, folders, length);
            if (length) *end++ = '/';
            strcpy(end, name);
            enum sight sight = look_at(path, head);
            if (sight != MISSING) return sight;
        }
        folders += length;
        if (!*folders) return MISSING;
    }
}

/* Return the folders in which the file is looked for, as in PATH. "" takes the file's path as it is. */
static const char *folders_to_search(const struct launch *launch, const char *file, const char *path_of_fd) {
    if (launch->how == BY_FD && *file != '/' && launch->fd != AT_FDCWD) return path_of_fd;
    if (launch->how == BY_NAME && !strchr(file, '/') && getenv("PATH")) return getenv("PATH");
    return "";
}

/* Every form of exec and posix_spawn comes here. */
static int start(struct launch launch, const char *file, char *const words[], char *const given[]) {
    if (!is_watching || !file || strlen(file) >= PATH_MAX) return call_real(&launch, file, words, given);
    int saved = errno;
    char number[DECIMAL_BYTES], head[HEAD_BYTES] = "";
    JOINED(path_of_fd, "/proc/self/fd/", decimal(number, launch.fd));
    const char *folders = folders_to_search(&launch, file, path_of_fd);
    char path[strnlen(folders, PATH_MAX) + strlen(file) + 2];
    enum sight sight = *file ? find_program(folders, file, path, head) : look_at(strcpy(path, folders), head);
    if (!launch.spawns) free_trap_command();
    if (sight == STATIC || sight == FOREIGN) {
        wait_if_held(path); /* any other program does that itself, as it loads the library */
        record_event(UNSEEN, path);
    }

    char *env[count_of(given) + GUARDED_VARIABLES + 1], texts[room_for_variables(given)];
    guard_environment(given, sight != FOREIGN && exists(library_path), env, texts);
    errno = saved;
    if (sight == FOREIGN && needs_shim(path, words)) return run_shim(&launch, path, words, env);
    return sight == EDITED_SCRIPT ? run_script(&launch, head, path, words, env) : call_real(&launch, file, words, env);
}

#define WORDS char *const words[]
#define ENV char *const env[]
EXPORT int execve(const char *file, WORDS, ENV) { return start((struct launch){.how = BY_PATH}, file, words, env); }
EXPORT int execvpe(const char *file, WORDS, ENV) { return start((struct launch){.how = BY_NAME}, file, words, env); }
EXPORT int execveat(int dir, const char *file, WORDS, ENV, int flags) {
    return start((struct launch){.how = BY_FD, .fd = dir, .flags = flags}, file, words, env);
}
EXPORT int fexecve(int fd, WORDS, ENV) { return execveat(fd, "", words, env, AT_EMPTY_PATH); }
EXPORT int execv(const char *file, WORDS) { return execve(file, words, environ); }
EXPORT int execvp(const char *file, WORDS) { return execvpe(file, words, environ); }

#define SPAWN(name, how)                                                                                               \
    EXPORT int name(pid_t *pid, const char *file, const posix_spawn_file_actions_t *actions,                           \
                    const posix_spawnattr_t *attributes, WORDS, ENV) {                                                 \
        return start((struct launch){how, -1, 0, true, pid, actions, attributes}, file, words, env);                   \
    }
SPAWN(posix_spawn, BY_PATH)
SPAWN(posix_spawnp, BY_NAME)

/* The forms that take their words one by one, up to a NULL. */
#define EXEC_LIST(name, found, takes_env)                                                                              \
    EXPORT int name(const char *file, const char *first, ...) {                                                        \
        va_list rest;                                                                                                  \
        size_t count = 0;                                                                                              \
        va_start(rest, first);                                                                                         \
        for (const char *word = first; word; word = va_arg(rest, char *)) count++;                                     \
        va_end(rest);                                                                                                  \
        char *words[count + 1];                                                                                        \
        va_start(rest, first);                                                                                         \
        for (size_t i = 0; i <= count; i++) words[i] = i ? va_arg(rest, char *) : (char *)first;                       \
        char **env = takes_env ? va_arg(rest, char **) : environ;                                                      \
        va_end(rest);                                                                                                  \
        return start((struct launch){.how = found}, file, words, env);                                                 \
    }
EXEC_LIST(execl, BY_PATH, false)
EXEC_LIST(execle, BY_PATH, true)
EXEC_LIST(execlp, BY_NAME, false)
