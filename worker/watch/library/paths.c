/* Works out which file a path names. A function that fills `out` returns false if the result does not fit. */
#include "watch.h"

static const char DELETED[] = " (deleted)";

const char *name_of(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* Return whether a path names a device, a descriptor or a process, and so none of the job's files. */
bool is_special(const char *path) {
    return has_prefix(path, "/proc/") || (has_prefix(path, "/dev/") && !has_prefix(path, "/dev/shm/"));
}

/* Turn a path into that of its folder. Returns false if it names none. */
bool cut_name(char *path) {
    char *slash = strrchr(path, '/');
    if (slash) *slash = '\0';
    return slash;
}

/* Add a relative path to an absolute one, leaving out . and resolving .. by the text alone. */
static bool descend(char *out, const char *path) {
    if (strcmp(out, "/") == 0) *out = '\0';
    for (size_t length; *path; path += length + (path[length] == '/')) {
        length = strcspn(path, "/");
        if (length == 2 && has_prefix(path, "..")) {
            cut_name(out);
        } else if (length > 1 || (length == 1 && *path != '.')) {
            size_t used = strlen(out);
            if (used + length + 2 > PATH_MAX) return false;
            out[used] = '/';
            put(out + used + 1, path, length);
        }
    }
    return true;
}

bool path_of_fd(int fd, char *out) {
    char number[DECIMAL_BYTES];
    JOINED(link, "/proc/self/fd/", decimal(number, fd));
    long length = syscall(SYS_readlinkat, AT_FDCWD, link, out, PATH_MAX - 1);
    if (length <= 0 || length == PATH_MAX - 1) return false;
    out[length] = '\0';
    /* A change of branch may have deleted the folder that the job is in. */
    if (has_suffix(out, DELETED) && !exists(out)) out[length - strlen(DELETED)] = '\0';
    return *out == '/';
}

/* Write the path from /, without resolving links. */
bool absolute_path(int dir, const char *path, char *out) {
    *out = '\0';
    if (*path == '/') return descend(out, path);
    return (dir == AT_FDCWD ? syscall(SYS_getcwd, out, PATH_MAX) > 0 : path_of_fd(dir, out)) && descend(out, path);
}

/* Go on from the link that `out` names, whose target is missing. A snapshot may still have that target. */
static bool pass_broken_link(int dir, size_t length, const char *rest, bool follow, char *out) {
    char target[length + 1];
    if (syscall(SYS_readlinkat, dir, out, target, length) != (long)length) return false;
    target[length] = '\0';
    out[*target == '/' ? 0 : name_of(out) - out] = '\0';
    JOINED(further, out, target, rest);
    return real_path(dir, further, follow, out);
}

/* Write the path from /, with the links in its folders resolved, and with `follow` the last one too.
 * The file need not exist: the kernel resolves the longest part of the path that does. */
bool real_path(int dir, const char *path, bool follow, char *out) {
    size_t known = follow ? strlen(path) : (size_t)(name_of(path) - path);
    if (!JOIN(out, path)) return false;
    for (;;) {
        while (known > 1 && path[known - 1] == '/') known--;
        out[known] = '\0';
        int fd = sys_open(dir, known ? out : ".", O_PATH, 0);
        if (fd >= 0) {
            bool is_named = path_of_fd(fd, out);
            sys_close(fd);
            if (is_named) return descend(out, path + known);
        }
        /* The process has no descriptor to spare, or there is no /proc. The path as it is spelled has to do. */
        if (fd >= 0 || !known || (errno != ENOENT && errno != ENOTDIR)) return absolute_path(dir, path, out);
        struct stat link;
        if (sys_stat(dir, out, &link, AT_SYMLINK_NOFOLLOW) == 0 && S_ISLNK(link.st_mode))
            return pass_broken_link(dir, link.st_size, path + known, follow, out);
        known = name_of(out) - out;
    }
}

/* Make the folders that lead to an absolute path. */
void make_folders(char *path) {
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        syscall(SYS_mkdirat, AT_FDCWD, path, 0777);
        *slash = '/';
    }
}
