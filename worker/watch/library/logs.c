/* Keeps a shell or `tee` from emptying a log that an earlier attempt or another rank of the job has written.
 *
 * The worker rewrites the redirections of the job's own command (worker/running/kept_output.py). This is for those in
 * the scripts that it runs, where only a file's name tells that it is a log.
 */
#include "watch.h"

static const char *const WRITERS[] = {"bash", "sh", "dash", "zsh", "ksh", "tee"};
static const char *const LOG_ENDINGS[] = {".log", ".err", "log.txt"};

/* A log that has changed between these times is an earlier attempt's or another rank's. Any other is emptied, as it
 * would be by hand. Both are 0 in a program whose files are left alone. */
static int64_t own_since_ns, own_until_ns;

static bool is_log(const char *path) {
    if (own_until_ns == INT64_MAX && has_suffix(path, ".out")) return true; /* ranks have it open together */
    for (size_t i = 0; i < sizeof LOG_ENDINGS / sizeof *LOG_ENDINGS; i++) {
        if (has_suffix(path, LOG_ENDINGS[i])) return true;
    }
    return false;
}

/* A name that ends in .out may be a result that the script goes on to read. It is written anew, and what an earlier
 * attempt has left is kept beside it. */
static void keep_doubtful(int dir, const char *path) {
    struct stat found;
    const char *attempt = getenv("GPUQUEUE_ATTEMPT");
    if (!has_suffix(path, ".out") || !attempt || strlen(path) >= PATH_MAX || strlen(attempt) > DECIMAL_BYTES) return;
    int saved = errno;
    bool is_file = sys_stat(dir, path, &found, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(found.st_mode) && found.st_size;
    int64_t changed_ns = is_file ? (int64_t)stamp_of(&found).changed_ns : 0;
    JOINED(kept, path, ".before", attempt);
    bool is_earlier = changed_ns >= own_since_ns && changed_ns <= own_until_ns && own_until_ns != INT64_MAX;
    if (is_earlier && syscall(SYS_faccessat, dir, kept, F_OK) < 0) renameat(dir, path, dir, kept);
    errno = saved;
}

/* Return the flags with which to open a file. A log is always appended to, since another rank may join in. */
int flags_keeping_log(int dir, const char *path, int flags) {
    if (own_since_ns && flags & O_TRUNC && path) keep_doubtful(dir, path);
    if (!own_since_ns || !(flags & O_TRUNC) || !path || !is_log(path)) return flags;
    int saved = errno;
    struct stat found;
    int64_t changed_ns = sys_stat(dir, path, &found, 0) == 0 ? (int64_t)stamp_of(&found).changed_ns : own_since_ns;
    bool is_stale = changed_ns < own_since_ns || changed_ns > own_until_ns;
    errno = saved;
    return (is_stale ? flags : flags & ~O_TRUNC) | O_APPEND;
}

/* The same for fopen, which has no mode that both empties and appends. */
const char *mode_keeping_log(const char *path, const char *mode) {
    if (own_since_ns && *mode == 'w' && path) keep_doubtful(AT_FDCWD, path);
    if (!own_since_ns || *mode != 'w' || !path || !is_log(path)) return mode;
    if (flags_keeping_log(AT_FDCWD, path, O_TRUNC) & O_TRUNC && truncate(path, 0) < 0) return mode;
    return "a";
}

static int64_t number_in(const char *variable) {
    uint64_t number = 0;
    for (const char *digit = getenv(variable); digit && *digit >= '0' && *digit <= '9'; digit++)
        number = number * 10 + (*digit - '0');
    return number;
}

__attribute__((constructor)) static void find_own_times(void) {
    for (size_t i = 0; i < sizeof WRITERS / sizeof *WRITERS; i++) {
        if (strcmp(program_invocation_short_name, WRITERS[i]) != 0) continue;
        own_since_ns = number_in("GPUQUEUE_LOGS_SINCE");
        own_until_ns = number_in("GPUQUEUE_LOGS_UNTIL");
    }
}
