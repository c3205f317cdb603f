/* Saves an edit that a job is about to overwrite or delete. The job read the submitted file, so it never saw that. */
#include "watch.h"

enum { BLOCK_BYTES = 1024 };

static bool have_same_bytes(int one, int other) {
    char first[BLOCK_BYTES], second[BLOCK_BYTES];
    for (;;) {
        long count = syscall(SYS_read, one, first, sizeof first);
        if (count < 0 || syscall(SYS_read, other, second, sizeof second) != count) return false;
        if (memcmp(first, second, count)) return false;
        if (!count) return true;
    }
}

/* Return whether a frozen file's live twin is missing, or has other bytes. */
bool is_edited(const char *key) {
    char path[PATH_MAX];
    int live = live_path(key, path) ? sys_open(AT_FDCWD, path, O_RDONLY | O_NONBLOCK, 0) : -1;
    int copy = copy_path(key, path) ? sys_open(AT_FDCWD, path, O_RDONLY, 0) : -1;
    bool is_same = live >= 0 && copy >= 0 && have_same_bytes(live, copy);
    if (live >= 0) sys_close(live);
    if (copy >= 0) sys_close(copy);
    return !is_same;
}

/* Returns 0 or an errno. */
static int copy_file(const char *source, const char *target, mode_t mode) {
    int from = sys_open(AT_FDCWD, source, O_RDONLY, 0);
    int to = from < 0 ? -1 : sys_open(AT_FDCWD, target, O_WRONLY | O_CREAT | O_TRUNC, mode);
    char block[BLOCK_BYTES];
    long count = to < 0 ? -1 : 1;
    while (count > 0 && (count = syscall(SYS_read, from, block, sizeof block)) > 0) {
        errno = ENOSPC; /* a short write sets none */
        if (syscall(SYS_write, to, block, count) != count) count = -1;
    }
    int error = count < 0 || syscall(SYS_fsync, to) < 0 ? errno : 0;
    if (from >= 0) sys_close(from);
    if (to >= 0) sys_close(to);
    return error;
}

static void hide_from_git(const char *root) {
    char path[PATH_MAX];
    int fd = JOIN(path, root, "/.gpuqueue/.gitignore") ? sys_open(AT_FDCWD, path, O_WRONLY | O_CREAT | O_EXCL, 0666) : -1;
    if (fd < 0) return;
    syscall(SYS_write, fd, "*\n", 2);
    sys_close(fd);
}

/* Copy the live file to .gpuqueue/edits/ID.ATTEMPT/ under its root, if it was edited. Returns 0 or an errno. */
int set_edit_aside(const char *key) {
    char live[PATH_MAX], kept[PATH_MAX], draft[PATH_MAX], number[21], root[] = {*key, '\0'};
    struct stat found;
    if (!live_path(key, live) || sys_stat(AT_FDCWD, live, &found, AT_SYMLINK_NOFOLLOW) < 0) return 0;
    if (!S_ISREG(found.st_mode) || !is_edited(key)) return 0;
    if (!live_path(root, draft) || !JOIN(kept, draft, "/.gpuqueue/edits/", setting("=attempt="), key + 1))
        return ENAMETOOLONG;
    make_folders(kept);
    hide_from_git(draft);
    if (!JOIN(draft, kept, ".", decimal(number, syscall(SYS_gettid)))) return ENAMETOOLONG;
    int error = copy_file(live, draft, found.st_mode & 0777);
    /* Another of the job's processes may have been first, and then what we copied is already its work. */
    if (!error && !exists(kept)) {
        if (syscall(SYS_renameat, AT_FDCWD, draft, AT_FDCWD, kept) == 0) record_event(SET_ASIDE, kept);
        else error = errno;
    }
    syscall(SYS_unlinkat, AT_FDCWD, draft, 0);
    return error;
}
