/* Notes what the job does with files. A record is a letter, the time, a file's size and time of change, and a path. */
#include "watch.h"

#include <sys/resource.h>
#include <sys/uio.h>
#include <time.h>

enum { MAX_CHANGES_BYTES = 64 * MIB, FINE_CHANGES_BYTES = 4 * MIB, MAX_EVENTS_BYTES = MIB, REMEMBERED = 4096 };

/* A write past this limit, as set by `ulimit -f`, would kill the program with SIGXFSZ. */
uint64_t max_file_size(void) {
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) == 0 ? limit.rlim_cur : RLIM_INFINITY;
}

uint64_t time_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

struct stamp stamp_of(const struct stat *file) {
    if (!file) return (struct stamp){NO_FILE, 0};
    int64_t size = S_ISDIR(file->st_mode) ? A_FOLDER : S_ISLNK(file->st_mode) ? A_LINK : file->st_size;
    return (struct stamp){size, file->st_mtim.tv_sec * 1000000000ull + file->st_mtim.tv_nsec};
}

/* Remember `what` of a path, and return whether this process last remembered the same of it in that group. */
bool is_repeat(uint64_t what, enum use group, const char *path) {
    static uint64_t noted[REMEMBERED];
    uint64_t hash = hash_of(path, group);
    return __atomic_exchange_n(&noted[(hash >> 20) % REMEMBERED], hash + what, __ATOMIC_RELAXED) == hash + what;
}

/* Add a record to a file, and return the file's size, or INT64_MAX if the record is lost. */
int64_t add_record(const char *file, struct record record) {
    char letter[] = {record.use, '\0'}, digits[3][DECIMAL_BYTES];
    int64_t size = record.stamp.size;
    JOINED(head, letter, " ", decimal(digits[0], record.at_ns ? record.at_ns : time_ns()), size < 0 ? " -" : " ",
           decimal(digits[1], size < 0 ? -size : size), " ", decimal(digits[2], record.stamp.changed_ns), " ");
    struct iovec parts[] = {{head, strlen(head)},
                            {(char *)record.path, strlen(record.path) + 1},
                            {(void *)record.content, record.content ? size : 0}};

    JOINED(name, watch_folder, file);
    int fd = sys_open(AT_FDCWD, name, O_WRONLY | O_APPEND, 0);
    if (fd < 0) return INT64_MAX;
    long length = parts[0].iov_len + parts[1].iov_len + parts[2].iov_len;
    int64_t new_size = lseek(fd, 0, SEEK_END) + length;
    bool is_whole = (uint64_t)new_size <= max_file_size() && syscall(SYS_writev, fd, parts, 3) == length;
    sys_close(fd);
    return is_whole ? new_size : INT64_MAX;
}

void record_change(struct record record) {
    if (is_raised("=lost_changes")) return;
    int64_t size = add_record("changes", record);
    if (size > FINE_CHANGES_BYTES) raise_flag("=many_changes");
    if (size > MAX_CHANGES_BYTES) raise_flag("=lost_changes");
}

void record_event(enum use use, const char *path) {
    if (is_repeat(use, use, path) || is_raised("=lost_events")) return;
    struct record record = {.use = use, .stamp = stamp_of(NULL), .path = path};
    if (add_record("events", record) > MAX_EVENTS_BYTES) raise_flag("=lost_events");
}
