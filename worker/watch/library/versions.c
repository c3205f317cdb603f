/* Notes the versions of a file: the bytes that a change replaces, and when a write ends and what it leaves. */
#include "watch.h"

#include <sys/mman.h>

enum { MAX_FDS = 1024, MAX_KEPT_FILE = 256 * 1024, MAX_KEPT_BYTES = MIB, FIRST_WRITES = 256 };
enum { GET_ANY_LOCK = 36 }; /* F_OFD_GETLK, which also finds the process's own, and which old headers lack */

static struct writing {
    pid_t pid; /* a child that closes its copy does not end the write */
    enum use use;
    int64_t old_size;
    uint64_t opened_ns; /* the time in the record of its opening, by which the two are matched */
    uint64_t name;      /* a hash of a new file's name, which a call that is not seen may change */
    struct digest digest;
} writings[MAX_FDS];

static void keep_from(int fd, const struct access *access) {
    int64_t size = access->old.size;
    void *content = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (content == MAP_FAILED) return;
    struct stat after; /* another job may be replacing it just now */
    if (syscall(SYS_pread64, fd, content, size, 0L) == size && syscall(SYS_fstat, fd, &after) == 0 &&
        after.st_size == size && stamp_of(&after).changed_ns == access->old.changed_ns) {
        char digits[DECIMAL_BYTES];
        JOINED(both, decimal(digits, after.st_mode & 07777), " ", access->buffer);
        struct record record = {.use = KEPT, .stamp = access->old, .path = both, .content = content};
        if (add_record("kept", record) > MAX_KEPT_BYTES) raise_flag("=lost_kept");
    }
    munmap(content, size);
}

/* Keep the bytes of a small file that is about to be changed, so that the job can be undone. Closing a file would end
 * the process's locks on it. So one that is opened in place is read once it is open, and a locked one stays open. */
void keep_old_bytes(const struct access *access) {
    bool is_known = is_repeat(0, KEPT, access->buffer); /* then they are the job's own, or have been kept */
    if (is_known || access->old.size <= 0 || access->old.size > MAX_KEPT_FILE || is_raised("=lost_kept")) return;
    int fd = access->use == UPDATE ? access->fd : sys_open(access->dir, access->path, O_RDONLY | O_NONBLOCK, 0);
    if (fd < 0) return;
    keep_from(fd, access);
    struct flock lock = {.l_type = F_WRLCK};
    if (access->use != UPDATE && (syscall(SYS_fcntl, fd, GET_ANY_LOCK, &lock) < 0 || lock.l_type == F_UNLCK))
        sys_close(fd);
}

/* Have the closing of a file noted. Returns whether it will be. Unless its order is checked, a job that writes very
 * many files is spared the cost. */
bool follow_write(const struct access *access) {
    static unsigned writes;
    enum use use = access->use;
    bool is_checked = checks_order && access->is_watched;
    if (access->fd < 0 || access->fd >= MAX_FDS || (use != MAKE && is_raised("=many_changes"))) return false;
    if (use == WRITE && !is_checked && (!access->is_watched || writes++ >= FIRST_WRITES)) return false;
    writings[access->fd] = (struct writing){
        .pid = getpid(),
        .use = use,
        .old_size = access->old.size,
        .opened_ns = access->began_ns,
        .name = use == MAKE ? hash_of(name_of(access->buffer), 0) : 0,
        .digest = {.is_wanted = is_checked && (use == WRITE || use == MAKE)},
    };
    return true;
}

struct digest *digest_to_fill(int fd) {
    return fd >= 0 && fd < MAX_FDS && writings[fd].pid ? &writings[fd].digest : NULL;
}

/* Stop following a descriptor, and return what was known of it. */
static struct writing forget(int fd) {
    if (fd < 0 || fd >= MAX_FDS || !writings[fd].pid || writings[fd].pid != getpid()) return (struct writing){0};
    struct writing known = writings[fd];
    writings[fd].pid = 0;
    return known;
}

/* Rust's temporary files, as of safetensors, are renamed by a direct call to the kernel, and closed after that. */
static OWN_FRAME void record_new_name(int fd, struct writing writing) {
    char path[PATH_MAX];
    if (!path_of_fd(fd, path) || hash_of(name_of(path), 0) == writing.name) return;
    if (to_key(path) && !live_path(path, path)) return;
    record_change((struct record){.use = RENAMED, .stamp = {0, writing.opened_ns}, .path = path});
}

/* Return how many bytes the process has appended. Those that took another way show in how far its offset has moved. */
static uint64_t appended_bytes(int fd, struct writing writing) {
    int64_t moved = lseek(fd, 0, SEEK_CUR) - (writing.old_size > 0 ? writing.old_size : 0);
    return writing.digest.bytes ? writing.digest.bytes : moved > 0 ? (uint64_t)moved : 0;
}

static void record_closing(int fd, struct writing writing) {
    struct stat file;
    if (syscall(SYS_fstat, fd, &file) < 0 || !S_ISREG(file.st_mode)) return;
    if (writing.name) record_new_name(fd, writing);
    if (writing.name && !writing.digest.is_wanted) return;
    uint64_t written = writing.use == APPEND      ? appended_bytes(fd, writing)
                       : writing.use == UPDATE    ? writing.digest.bytes
                       : writing.digest.is_wanted ? finished_digest(writing.digest, fd, file.st_size)
                                                  : 0;
    char digits[2][DECIMAL_BYTES];
    JOINED(both, decimal(digits[0], writing.opened_ns), " ", decimal(digits[1], written));
    record_change((struct record){.use = CLOSE, .stamp = stamp_of(&file), .path = both});
}

EXPORT int close(int fd) {
    struct writing writing = forget(fd);
    int saved = errno;
    if (writing.pid) record_closing(fd, writing);
    errno = saved;
    return REAL(close)(fd);
}

/* The stream's last bytes are written by the real call, so the file is looked at afterwards, through a copy. */
EXPORT int fclose(FILE *file) {
    int saved = errno, fd = fileno(file);
    struct writing writing = forget(fd);
    int copy = writing.pid ? syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC, 3) : -1;
    errno = saved;
    int result = REAL(fclose)(file);
    if (copy < 0) return result;
    saved = errno;
    record_closing(copy, writing);
    sys_close(copy);
    errno = saved;
    return result;
}

/* A write that goes on through another descriptor, as in a shell's redirection, lasts until the job ends. */
EXPORT int dup(int fd) {
    forget(fd);
    return REAL(dup)(fd);
}
EXPORT int dup2(int fd, int other) {
    forget(fd);
    forget(other);
    return REAL(dup2)(fd, other);
}
EXPORT int dup3(int fd, int other, int flags) {
    forget(fd);
    forget(other);
    return REAL(dup3)(fd, other, flags);
}
