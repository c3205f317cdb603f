/* Notes what the job does with files. A record is a letter, the time, a file's old size and a path. */
#include "watch.h"

#include <sys/resource.h>
#include <sys/uio.h>
#include <time.h>

enum {
    MIB = 1 << 20,
    FINE_READS_BYTES = 4 * MIB,
    MAX_READS_BYTES = 6 * MIB,
    MAX_CHANGES_BYTES = 64 * MIB,
    MAX_EVENTS_BYTES = MIB,
    REMEMBERED = 4096,
};

/* A write past this limit, as set by `ulimit -f`, would kill the program with SIGXFSZ. */
uint64_t max_file_size(void) {
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) == 0 ? limit.rlim_cur : RLIM_INFINITY;
}

/* Return whether the last use of this path that this process has noted, among the uses of one group, was the same. */
static bool is_repeat(enum use use, enum use group, const char *path) {
    static uint64_t noted[REMEMBERED];
    uint64_t hash = hash_of(path, group);
    return __atomic_exchange_n(&noted[(hash >> 20) % REMEMBERED], hash + use, __ATOMIC_RELAXED) == hash + use;
}

/* Add a record to a file, and return the file's size, or INT64_MAX if the record is lost. */
static int64_t append(const char *file, enum use use, const char *path, int64_t old_size) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    char letter[] = {use, '\0'}, time_digits[DECIMAL_BYTES], size_digits[DECIMAL_BYTES];
    const char *time_ns = decimal(time_digits, now.tv_sec * 1000000000ull + now.tv_nsec);
    const char *size = decimal(size_digits, old_size < 0 ? -old_size : old_size);
    JOINED(head, letter, " ", time_ns, old_size < 0 ? " -" : " ", size, " ");
    struct iovec parts[] = {{head, strlen(head)}, {(char *)path, strlen(path) + 1}};

    JOINED(name, watch_folder, file);
    int fd = sys_open(AT_FDCWD, name, O_WRONLY | O_APPEND, 0);
    if (fd < 0) return INT64_MAX;
    long length = parts[0].iov_len + parts[1].iov_len;
    int64_t new_size = lseek(fd, 0, SEEK_END) + length;
    bool is_whole = (uint64_t)new_size <= max_file_size() && syscall(SYS_writev, fd, parts, 2) == length;
    sys_close(fd);
    return is_whole ? new_size : INT64_MAX;
}

/* Reads count only in the watched folders. Once there are many, a folder stands for the files that are read in it. */
void record_read(enum use use, int dir, const char *path, char *scratch) {
    if (!absolute_path(dir, path, scratch) || !to_key(scratch) || is_raised("=lost_reads")) return;
    if (use != LIST && is_raised("=many_reads") && cut_name(scratch)) use = READ_IN;
    if (is_repeat(use, use, scratch) || !live_path(scratch, scratch)) return;
    int64_t size = append("reads", use, scratch, NO_FILE);
    if (size > FINE_READS_BYTES) raise_flag("=many_reads");
    if (size > MAX_READS_BYTES) raise_flag("=lost_reads");
}

void record_change(enum use use, const char *path, int64_t old_size) {
    if ((is_repeat(use, WRITE, path) && (use == WRITE || use == APPEND)) || is_raised("=lost_changes")) return;
    if (append("changes", use, path, old_size) > MAX_CHANGES_BYTES) raise_flag("=lost_changes");
}

void record_event(enum use use, const char *path) {
    if (is_repeat(use, use, path) || is_raised("=lost_events")) return;
    if (append("events", use, path, NO_FILE) > MAX_EVENTS_BYTES) raise_flag("=lost_events");
}
