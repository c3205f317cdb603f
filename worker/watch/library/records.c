/* Notes what the job does with files. A record is a letter, the time, a file's old size and a path. */
#include "watch.h"

#include <sys/uio.h>
#include <time.h>

enum { MIB = 1 << 20, FINE_READS_BYTES = 4 * MIB, MAX_READS_BYTES = 6 * MIB, MAX_CHANGES_BYTES = 64 * MIB };
enum { MAX_EVENTS_BYTES = MIB, REMEMBERED = 4096 };

/* Return whether this process has lately noted the same. Uses in one group take each other's place. */
static bool is_repeat(enum use use, enum use group, const char *path) {
    static uint64_t noted[REMEMBERED];
    uint64_t hash = 14695981039346656037u ^ group; /* FNV-1a */
    for (; *path; path++) hash = (hash ^ (unsigned char)*path) * 1099511628211u;
    return __atomic_exchange_n(&noted[(hash >> 20) % REMEMBERED], hash + use, __ATOMIC_RELAXED) == hash + use;
}

/* Add a record to a file, and return the file's size. A record that is lost makes that INT64_MAX. */
static int64_t append(const char *file, enum use use, const char *path, int64_t old_size) {
    char name[PATH_MAX], head[48] = {use, ' '}, number[21];
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    strcat(strcat(head, decimal(number, now.tv_sec * 1000000000ull + now.tv_nsec)), " ");
    strcat(strcat(strcat(head, old_size < 0 ? "-" : ""), decimal(number, old_size < 0 ? -old_size : old_size)), " ");
    struct iovec parts[] = {{head, strlen(head)}, {(char *)path, strlen(path) + 1}};
    int fd = JOIN(name, watch_folder, file) ? sys_open(AT_FDCWD, name, O_WRONLY | O_APPEND, 0) : -1;
    if (fd < 0) return INT64_MAX;
    bool is_whole = syscall(SYS_writev, fd, parts, 2) == (long)(parts[0].iov_len + parts[1].iov_len);
    int64_t size = is_whole ? lseek(fd, 0, SEEK_CUR) : INT64_MAX;
    sys_close(fd);
    return size;
}

/* Reads count only in the watched folders. Once there are many, a folder stands for the files that are read in it. */
void record_read(enum use use, int dir, const char *path) {
    char key[PATH_MAX], spelled[PATH_MAX];
    if (!absolute_path(dir, path, key) || !key_of(key, key) || is_raised("=lost_reads")) return;
    if (use != LIST && is_raised("=many_reads") && cut_name(key)) use = READ_IN;
    if (is_repeat(use, use, key) || !live_path(key, spelled)) return;
    int64_t size = append("reads", use, spelled, NO_FILE);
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
