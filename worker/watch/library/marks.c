/* Lets jobs that run side by side see each other's writes, on any node that shares the project's folder.
 *
 * A job that changes a file of its snapshot leaves two empty files in .gpuqueue/written/ under the root: one for the
 * jobs of its batch, and one for those of its program, which may all add to one table. Code gets only the first.
 */
#include "watch.h"

static const char *const GROUPS[] = {"=batch=", "=program="};

static int count_groups(const char *entry) {
    bool is_code = *entry == PYTHON_FOLDER || has_suffix(entry, ".py") || has_suffix(entry, ".sh");
    return !setting(GROUPS[0]) ? 0 : is_code ? 1 : 2;
}

#define MARK_NAME(name, entry, group)                                                                                  \
    char number[DECIMAL_BYTES];                                                                                        \
    JOINED(name, setting(GROUPS[group]), ".", decimal(number, hash_of((entry) + 2, 0)))

OWN_FRAME void leave_marks(const char *entry) {
    if (!exists(root_of(entry + 1))) return; /* the job has moved it away */
    JOINED(folder, root_of(entry + 1), "/.gpuqueue/written/");
    for (int group = 0; group < count_groups(entry); group++) {
        if (!exists(folder)) make_own_folders(root_of(entry + 1), folder);
        MARK_NAME(name, entry, group);
        JOINED(path, folder, name);
        int fd = sys_open(AT_FDCWD, path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_NONBLOCK, 0666);
        if (fd >= 0) sys_close(fd);
    }
}

/* A mark that is older than the submitted file is of a write that the snapshot already has. */
static bool is_newer_than_copy(const struct stat *mark, const char *entry) {
    JOINED(path, watch_folder, entry + 1);
    struct stat copy;
    if (*entry != FROZEN || sys_stat(AT_FDCWD, path, &copy, 0) < 0) return true;
    if (mark->st_mtim.tv_sec != copy.st_mtim.tv_sec) return mark->st_mtim.tv_sec > copy.st_mtim.tv_sec;
    return mark->st_mtim.tv_nsec >= copy.st_mtim.tv_nsec;
}

/* Make a frozen file live, or show a folder's new modules, if another job has marked it. */
OWN_FRAME void follow_marks(const char *entry) {
    if (*entry != FROZEN && *entry != PYTHON_FOLDER) return;
    /* The folders are opened, since NFS would answer a plain look for the marks from its cache. */
    int root = sys_open(AT_FDCWD, root_of(entry + 1), O_RDONLY | O_DIRECTORY, 0);
    int marks = root < 0 ? -1 : sys_open(root, ".gpuqueue/written", O_RDONLY | O_DIRECTORY, 0);
    if (root >= 0) sys_close(root);
    if (marks < 0) return;
    bool is_marked = false;
    for (int group = 0; !is_marked && group < count_groups(entry); group++) {
        MARK_NAME(name, entry, group);
        struct stat mark;
        is_marked = sys_stat(marks, name, &mark, 0) == 0 && is_newer_than_copy(&mark, entry);
    }
    sys_close(marks);
    if (is_marked) set_state(entry, *entry == PYTHON_FOLDER ? FOLDER : LIVE);
}
