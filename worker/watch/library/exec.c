/* Starts programs with the job's cards and with this library, and notes those that the library cannot see into. */
#include "watch.h"

#include <elf.h>
#include <spawn.h>

enum { HEAD_BYTES = 256 }; /* as much of a script's first line as the kernel reads */
enum sight { SEEN, STATIC, FOREIGN };

struct launch {
    enum { BY_PATH, BY_NAME, BY_FD } how;
    int fd;
    bool spawns;
    pid_t *pid;
    const posix_spawn_file_actions_t *actions;
    const posix_spawnattr_t *attributes;
};

WRAPS(execve) WRAPS(execvpe) WRAPS(fexecve) WRAPS(posix_spawn) WRAPS(posix_spawnp)

static int call_real(const struct launch *launch, const char *file, char *const words[], char *const env[]) {
    if (launch->spawns) {
        __auto_type spawn = launch->how == BY_NAME ? REAL(posix_spawnp) : REAL(posix_spawn);
        return spawn(launch->pid, file, launch->actions, launch->attributes, words, env);
    }
    if (launch->how == BY_FD) return REAL(fexecve)(launch->fd, words, env);
    return launch->how == BY_NAME ? REAL(execvpe)(file, words, env) : REAL(execve)(file, words, env);
}

/* Write the path of the program that a name stands for, among the files as the job sees them. */
static bool find_program(const char *name, bool searches, char *out, char *scratch) {
    if (!searches || strchr(name, '/')) return JOIN(out, name);
    const char *folders = secure_getenv("PATH");
    for (size_t length; folders && *folders; folders += length + (folders[length] == ':')) {
        if ((length = strcspn(folders, ":")) >= PATH_MAX) continue;
        *(char *)mempcpy(out, folders, length) = '\0';
        if (!JOIN(out, out, length ? "/" : "./", name)) continue;
        if (syscall(SYS_faccessat, AT_FDCWD, route_read(AT_FDCWD, out, true, scratch), X_OK) == 0) return true;
    }
    return false;
}

/* A static program loads no library. One that is built for another C library would fail on ours. */
static enum sight sight_into(int fd) {
    Elf64_Ehdr header;
    Elf64_Phdr part;
    if (syscall(SYS_pread64, fd, &header, sizeof header, 0L) != sizeof header || memcmp(&header, ELFMAG, SELFMAG)) return SEEN;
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

static int start(struct launch launch, const char *file, char *const words[], char *const given[]) {
    if (!setting("=cards=")) return call_real(&launch, file, words, given);
    int saved = errno;
    char path[PATH_MAX], buffers[GUARDED_VARIABLES][PATH_MAX], head[HEAD_BYTES] = "";
    enum sight sight = SEEN;
    bool is_edited_script = false;
    struct stat found;
    if (file && find_program(file, launch.how == BY_NAME, path, buffers[0])) {
        const char *served = route_read(AT_FDCWD, path, true, buffers[0]), *program = find_entry("!", name_of(path));
        if (sys_stat(AT_FDCWD, served, &found, 0) == 0 && S_ISREG(found.st_mode) && found.st_mode & 0111) {
            int fd = sys_open(AT_FDCWD, served, O_RDONLY, 0);
            syscall(SYS_read, fd, head, sizeof head - 1);
            sight = program && *program == LEAVES ? FOREIGN : program && *program == HARMLESS ? SEEN : sight_into(fd);
            sys_close(fd);
            is_edited_script = served == buffers[0] && has_prefix(head, "#!") && is_edited(served + strlen(watch_folder));
        }
    }
    if (sight != SEEN) record_event(UNSEEN, path);

    char *env[count_of(given) + GUARDED_VARIABLES + 1];
    guard_environment(given, sight != FOREIGN && exists(library_path), env, buffers);
    errno = saved;
    return is_edited_script ? run_script(&launch, head, path, words, env) : call_real(&launch, file, words, env);
}

#define WORDS char *const words[]
#define ENV char *const env[]
EXPORT int execve(const char *file, WORDS, ENV) { return start((struct launch){.how = BY_PATH}, file, words, env); }
EXPORT int execvpe(const char *file, WORDS, ENV) { return start((struct launch){.how = BY_NAME}, file, words, env); }
EXPORT int fexecve(int fd, WORDS, ENV) { return start((struct launch){.how = BY_FD, .fd = fd}, NULL, words, env); }
EXPORT int execv(const char *file, WORDS) { return execve(file, words, environ); }
EXPORT int execvp(const char *file, WORDS) { return execvpe(file, words, environ); }

#define SPAWN(name, how)                                                                                               \
    EXPORT int name(pid_t *pid, const char *file, const posix_spawn_file_actions_t *actions,                           \
                    const posix_spawnattr_t *attributes, WORDS, ENV) {                                                 \
        return start((struct launch){how, -1, true, pid, actions, attributes}, file, words, env);                      \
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
