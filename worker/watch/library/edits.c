/* Deals with what was done to the live files since the submit, when the job is about to change them too. */
#include "watch.h"

enum { BLOCK_BYTES = 512 };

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
OWN_FRAME bool is_edited(const char *key) {
    JOINED(live_name, root_of(key), key + 1);
    JOINED(copy_name, watch_folder, key);
    int live = sys_open(AT_FDCWD, live_name, O_RDONLY | O_NONBLOCK, 0);
    int copy = sys_open(AT_FDCWD, copy_name, O_RDONLY, 0);
    bool is_same = live >= 0 && copy >= 0 && have_same_bytes(live, copy);
    if (live >= 0) sys_close(live);
    if (copy >= 0) sys_close(copy);
    return !is_same;
}

/* Copy a file to one that does not exist yet, whole or not at all. Returns 0 or an errno. */
static int copy_file(const char *source, const char *target) {
    struct stat found;
    if (sys_stat(AT_FDCWD, source, &found, 0) < 0) return errno;
    if ((uint64_t)found.st_size > max_file_size()) return EFBIG;
    char number[DECIMAL_BYTES], block[2 * BLOCK_BYTES];
    JOINED(draft, target, ".", decimal(number, syscall(SYS_gettid)));
    int from = sys_open(AT_FDCWD, source, O_RDONLY, 0);
    int to = from < 0 ? -1 : sys_open(AT_FDCWD, draft, O_WRONLY | O_CREAT | O_TRUNC, found.st_mode & 0777);
    long count = to < 0 ? -1 : 1;
    while (count > 0 && (count = syscall(SYS_read, from, block, sizeof block)) > 0) {
        errno = ENOSPC; /* a short write sets none */
        if (syscall(SYS_write, to, block, count) != count) count = -1;
    }
    int error = count < 0 || syscall(SYS_fsync, to) < 0 ? errno : 0;
    if (from >= 0) sys_close(from);
    if (to >= 0) sys_close(to);
    if (!error && exists(target)) error = EEXIST;
    if (!error && syscall(SYS_renameat, AT_FDCWD, draft, AT_FDCWD, target) < 0) error = errno;
    if (error) syscall(SYS_unlinkat, AT_FDCWD, draft, 0);
    return error;
}

/* Make the folders that lead to a path in .gpuqueue under a root, and hide them from git. */
void make_own_folders(const char *root, char *path) {
    make_folders(path);
    JOINED(ignore, root, "/.gpuqueue/.gitignore");
    int fd = sys_open(AT_FDCWD, ignore, O_WRONLY | O_CREAT, 0666);
    if (fd < 0) return;
    if (lseek(fd, 0, SEEK_END) == 0 && max_file_size() >= 2) syscall(SYS_write, fd, "*\n", 2);
    sys_close(fd);
}

/* If a frozen file was edited, copy the edit to .gpuqueue/edits/ID.ATTEMPT/ under its root. The job read the submitted
 * file, so it would overwrite what it never saw. Returns 0 or an errno. */
int set_edit_aside(const char *entry) {
    const char *key = entry + 1;
    JOINED(live, root_of(key), key + 1);
    struct stat found;
    if (sys_stat(AT_FDCWD, live, &found, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISREG(found.st_mode)) return 0;
    /* If the file has become live meanwhile, the difference is the work of another of the job's processes. */
    if (!is_edited(key) || *entry == LIVE) return 0;
    JOINED(kept, root_of(key), "/.gpuqueue/edits/", setting("=attempt="), key + 1);
    make_own_folders(root_of(key), kept);
    int error = copy_file(live, kept);
    if (!error) record_event(SET_ASIDE, kept);
    return error == EEXIST || *entry == LIVE ? 0 : error;
}

/* Put a frozen file back if the live one is gone, so that the job can add to it or move it. */
void restore_file(const char *key) {
    JOINED(live, root_of(key), key + 1);
    JOINED(copy, watch_folder, key);
    struct stat found;
    if (sys_stat(AT_FDCWD, live, &found, AT_SYMLINK_NOFOLLOW) == 0 || errno != ENOENT || !is_serving()) return;
    make_folders(live);
    copy_file(copy, live);
}

/* Make a folder again that the job still sees, but that is gone, so that the job can enter it or write in it. */
void restore_folder(const char *key) {
    const char *entry = find_entry(key, "");
    if (!entry || *entry == FROZEN || *entry == LIVE || !is_serving()) return;
    JOINED(live, root_of(key), key + 1, "/");
    if (!exists(live)) make_folders(live);
}
