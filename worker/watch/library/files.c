/* Stands in for the C library's calls on paths. glibc's own calls do not come here, so each needs a wrapper. */
#include "watch.h"

#include <sys/xattr.h>

/* The body of a wrapper. `call` uses `path`, which may have been replaced, and gives `failure` if it fails.
 * `opened` is the descriptor that it opens, or -1. */
#define ON_OPEN(use, dir, follow, call, failure, opened)                                                               \
    struct access pending;                                                                                             \
    begin_access(&pending, use, dir, path, follow);                                                                    \
    path = pending.path;                                                                                               \
    __auto_type result = pending.refusal ? (errno = pending.refusal, failure) : call;                                  \
    if (result != failure) pending.fd = opened;                                                                        \
    end_access(&pending, result != failure);                                                                           \
    return result
#define ON_PATH(use, dir, follow, call, failure) ON_OPEN(use, dir, follow, call, failure, -1)
#define FOLLOWS(flags) !((flags) & AT_SYMLINK_NOFOLLOW)

/* Opening. On 64-bit Linux the names that end in 64 are the same functions. */

static enum use use_of_flags(int flags) {
    if (flags & O_PATH) return LOOK;
    if ((flags & O_TMPFILE) == O_TMPFILE) return ENTER; /* it makes a file without a name in that folder */
    if (flags & O_CREAT && flags & O_EXCL) return MAKE;
    if (flags & O_TRUNC) return WRITE;
    if (flags & (O_WRONLY | O_RDWR)) return flags & O_APPEND ? APPEND : UPDATE;
    return READ;
}

static int open_at(int dir, const char *path, int flags, mode_t mode) {
    flags = flags_keeping_log(dir, path, flags);
    ON_OPEN(use_of_flags(flags), dir, !(flags & O_NOFOLLOW), REAL(openat)(dir, path, flags, mode), -1, result);
}

/* Declares `mode`, which a caller gives only with the flags that make a file. */
#define MODE_AFTER(flags)                                                                                              \
    va_list rest;                                                                                                      \
    va_start(rest, flags);                                                                                             \
    mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;                      \
    va_end(rest)
EXPORT int open(const char *path, int flags, ...) {
    MODE_AFTER(flags);
    return open_at(AT_FDCWD, path, flags, mode);
}
EXPORT int openat(int dir, const char *path, int flags, ...) {
    MODE_AFTER(flags);
    return open_at(dir, path, flags, mode);
}
EXPORT int __open_2(const char *path, int flags) { return open_at(AT_FDCWD, path, flags, 0); }
EXPORT int __openat_2(int dir, const char *path, int flags) { return open_at(dir, path, flags, 0); }
EXPORT int creat(const char *path, mode_t mode) { return open_at(AT_FDCWD, path, O_WRONLY | O_CREAT | O_TRUNC, mode); }
SAME_AS(open64, open);
SAME_AS(openat64, openat);
SAME_AS(__open64_2, __open_2);
SAME_AS(__openat64_2, __openat_2);
SAME_AS(creat64, creat);

static enum use use_of_mode(const char *mode) {
    if (*mode == 'r') return strchr(mode, '+') ? UPDATE : READ;
    if (strchr(mode, 'x')) return MAKE;
    return *mode == 'a' ? APPEND : WRITE;
}
EXPORT FILE *fopen(const char *path, const char *mode) {
    mode = mode_keeping_log(path, mode);
    ON_OPEN(use_of_mode(mode), AT_FDCWD, true, REAL(fopen)(path, mode), NULL, fileno(result));
}
EXPORT FILE *freopen(const char *path, const char *mode, FILE *file) {
    ON_PATH(use_of_mode(mode), AT_FDCWD, true, REAL(freopen)(path, mode, file), NULL);
}
SAME_AS(fopen64, fopen);
SAME_AS(freopen64, freopen);

/* Looking. No glibc has all of the forms of stat, so they ask the kernel. */

static int stat_at(int dir, const char *path, void *found, int flags) {
    ON_PATH(LOOK, dir, FOLLOWS(flags), sys_stat(dir, path, found, flags), -1);
}
/* Each has another name in C, since glibc's headers declare some of them otherwise, or define them inline. */
#define STAT(name, parameters, dir, flags)                                                                             \
    EXPORT int wrapper_##name parameters __asm__(#name);                                                               \
    int wrapper_##name parameters { return stat_at(dir, path, found, flags); }
#define VERSION __attribute__((unused)) int version
#define STATS(bits)                                                                                                    \
    STAT(stat##bits, (const char *path, void *found), AT_FDCWD, 0)                                                     \
    STAT(lstat##bits, (const char *path, void *found), AT_FDCWD, AT_SYMLINK_NOFOLLOW)                                  \
    STAT(fstatat##bits, (int dir, const char *path, void *found, int flags), dir, flags)                               \
    STAT(__xstat##bits, (VERSION, const char *path, void *found), AT_FDCWD, 0)                                         \
    STAT(__lxstat##bits, (VERSION, const char *path, void *found), AT_FDCWD, AT_SYMLINK_NOFOLLOW)                      \
    STAT(__fxstatat##bits, (VERSION, int dir, const char *path, void *found, int flags), dir, flags)
STATS()
STATS(64)

#ifdef SYS_statx
EXPORT int wrapper_statx(int dir, const char *path, int flags, unsigned mask, void *found) __asm__("statx");
int wrapper_statx(int dir, const char *path, int flags, unsigned mask, void *found) {
    ON_PATH(LOOK, dir, FOLLOWS(flags), syscall(SYS_statx, dir, path, flags, mask, found), -1);
}
#endif

/* A function that takes a path, and fails with -1. */
#define WRAP(type, name, parameters, arguments, use, dir, follow)                                                      \
    EXPORT type name parameters { ON_PATH(use, dir, follow, REAL(name) arguments, -1); }
#define PATH const char *path
WRAP(int, access, (PATH, int mode), (path, mode), LOOK, AT_FDCWD, true)
WRAP(int, eaccess, (PATH, int mode), (path, mode), LOOK, AT_FDCWD, true)
WRAP(int, euidaccess, (PATH, int mode), (path, mode), LOOK, AT_FDCWD, true)
WRAP(int, faccessat, (int dir, PATH, int mode, int flags), (dir, path, mode, flags), LOOK, dir, FOLLOWS(flags))
WRAP(ssize_t, readlink, (PATH, char *out, size_t size), (path, out, size), LOOK, AT_FDCWD, false)
WRAP(ssize_t, listxattr, (PATH, char *out, size_t size), (path, out, size), LOOK, AT_FDCWD, true)
WRAP(ssize_t, llistxattr, (PATH, char *out, size_t size), (path, out, size), LOOK, AT_FDCWD, false)
WRAP(ssize_t, getxattr, (PATH, const char *name, void *out, size_t size), (path, name, out, size), LOOK, AT_FDCWD, true)
WRAP(ssize_t, lgetxattr, (PATH, const char *name, void *out, size_t size), (path, name, out, size), LOOK, AT_FDCWD,
     false)
WRAP(int, chdir, (PATH), (path), ENTER, AT_FDCWD, true)

/* Changing */

WRAP(int, truncate, (PATH, off_t size), (path, size), WRITE, AT_FDCWD, true)
SAME_AS(truncate64, truncate);
WRAP(int, mkdir, (PATH, mode_t mode), (path, mode), MAKE, AT_FDCWD, false)
WRAP(int, mkdirat, (int dir, PATH, mode_t mode), (dir, path, mode), MAKE, dir, false)
WRAP(int, symlink, (const char *target, PATH), (target, path), MAKE, AT_FDCWD, false)
WRAP(int, symlinkat, (const char *target, int dir, PATH), (target, dir, path), MAKE, dir, false)
WRAP(int, link, (const char *old, PATH), (old, path), MAKE, AT_FDCWD, false)
WRAP(int, linkat, (int at, const char *old, int dir, PATH, int flags), (at, old, dir, path, flags), MAKE, dir, false)

/* These make a file whose name is known only afterwards: they fill in the X's of the template. */
EXPORT int mkostemps(char *template, int suffix_length, int flags) {
    struct access pending;
    begin_access(&pending, MAKE, AT_FDCWD, template, false);
    int fd = REAL(mkostemps)(template, suffix_length, flags);
    if (fd >= 0 && pending.is_noted && *pending.buffer) strcpy((char *)name_of(pending.buffer), name_of(template));
    pending.fd = fd;
    end_access(&pending, fd >= 0);
    return fd;
}
EXPORT int mkstemps(char *template, int suffix_length) { return mkostemps(template, suffix_length, 0); }
EXPORT int mkostemp(char *template, int flags) { return mkostemps(template, 0, flags); }
EXPORT int mkstemp(char *template) { return mkostemps(template, 0, 0); }
SAME_AS(mkostemp64, mkostemp);
SAME_AS(mkstemp64, mkstemp);

/* The outcome of a deletion depends on the snapshot too: a frozen file can be deleted even if the live one is gone. */
#define WRAP_DELETE(name, parameters, arguments, dir)                                                                  \
    EXPORT int name parameters {                                                                                       \
        struct access pending;                                                                                         \
        begin_access(&pending, DELETE, dir, path, false);                                                              \
        path = pending.path;                                                                                           \
        int result = pending.refusal ? (errno = pending.refusal, -1) : REAL(name) arguments;                           \
        return end_access(&pending, result == 0) ? 0 : -1;                                                             \
    }
WRAP_DELETE(unlink, (PATH), (path), AT_FDCWD)
WRAP_DELETE(unlinkat, (int dir, PATH, int flags), (dir, path, flags), dir)
WRAP_DELETE(rmdir, (PATH), (path), AT_FDCWD)
WRAP_DELETE(remove, (PATH), (path), AT_FDCWD)

EXPORT int renameat2(int old_dir, const char *old, int new_dir, const char *new, unsigned flags) {
    struct access from, to;
    begin_access(&from, MOVE_FROM, old_dir, old, false);
    begin_access(&to, MOVE_TO, new_dir, new, false);
    int result = -1;
    if (from.refusal || to.refusal) errno = from.refusal ? from.refusal : to.refusal;
    else if (flags) result = syscall(SYS_renameat2, old_dir, from.path, new_dir, to.path, flags);
    else result = REAL(renameat)(old_dir, from.path, new_dir, to.path);
    end_access(&from, result == 0);
    end_access(&to, result == 0);
    return result;
}
EXPORT int renameat(int old_dir, const char *old, int new_dir, const char *new) {
    return renameat2(old_dir, old, new_dir, new, 0);
}
EXPORT int rename(const char *old, const char *new) { return renameat2(AT_FDCWD, old, AT_FDCWD, new, 0); }

/* The copy takes a new mode too, since that is what the job sees, as in `chmod +x run.sh && ./run.sh`. */
EXPORT int fchmodat(int dir, const char *path, mode_t mode, int flags) {
    struct access served;
    begin_access(&served, LOOK, dir, path, FOLLOWS(flags));
    int result = REAL(fchmodat)(dir, path, mode, flags);
    bool is_served = served.path != path && (result == 0 || errno == ENOENT);
    return is_served && REAL(fchmodat)(dir, served.path, mode | S_IRUSR, 0) == 0 ? 0 : result;
}
EXPORT int chmod(const char *path, mode_t mode) { return fchmodat(AT_FDCWD, path, mode, 0); }
