/* Text and paths, without allocating. A function that fills `out` returns false if the result does not fit. */
#include "watch.h"

/* Join the texts, which end with NULL. The first may be `out` itself. */
bool join(char *out, ...) {
    va_list parts;
    va_start(parts, out);
    size_t used = 0;
    for (const char *part; used < PATH_MAX && (part = va_arg(parts, const char *));) {
        size_t length = strlen(part);
        if (used + length < PATH_MAX) memmove(out + used, part, length + 1);
        used += length;
    }
    va_end(parts);
    return used < PATH_MAX;
}

char *decimal(char out[static 21], uint64_t number) {
    char *digit = out + 20;
    *digit = '\0';
    do *--digit = '0' + number % 10;
    while (number /= 10);
    return digit;
}

bool has_prefix(const char *text, const char *prefix) { return strncmp(text, prefix, strlen(prefix)) == 0; }

bool has_suffix(const char *text, const char *suffix) {
    size_t length = strlen(text), wanted = strlen(suffix);
    return length >= wanted && strcmp(text + length - wanted, suffix) == 0;
}

const char *name_of(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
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
        size_t used = strlen(out);
        if (length == 2 && has_prefix(path, "..")) cut_name(out);
        else if (length == 0 || (length == 1 && *path == '.')) continue;
        else if (used + length + 2 > PATH_MAX) return false;
        else {
            out[used] = '/';
            memcpy(out + used + 1, path, length);
            out[used + 1 + length] = '\0';
        }
    }
    return true;
}

static bool path_of_fd(int fd, char *out) {
    char number[21], link[40] = "/proc/self/fd/";
    long length = syscall(SYS_readlinkat, AT_FDCWD, strcat(link, decimal(number, fd)), out, PATH_MAX - 1);
    if (length <= 0 || length == PATH_MAX - 1) return false;
    out[length] = '\0';
    /* A change of branch may have deleted the folder that the job is in. */
    if (has_suffix(out, " (deleted)")) out[length - strlen(" (deleted)")] = '\0';
    return *out == '/';
}

/* The path from /, as it is spelled. */
bool absolute_path(int dir, const char *path, char *out) {
    *out = '\0';
    if (*path == '/') return descend(out, path);
    return (dir == AT_FDCWD ? syscall(SYS_getcwd, out, PATH_MAX) > 0 : path_of_fd(dir, out)) && descend(out, path);
}

/* The path from /, with the links in its folders resolved, and with `follow` the last one too. It need not exist. */
bool real_path(int dir, const char *path, bool follow, char *out) {
    size_t known = follow ? strlen(path) : (size_t)(name_of(path) - path);
    if (!JOIN(out, path)) return false;
    for (;;) {
        out[known] = '\0';
        int fd = sys_open(dir, known ? out : ".", O_PATH, 0);
        if (fd >= 0) {
            bool is_named = path_of_fd(fd, out);
            sys_close(fd);
            return is_named && descend(out, path + known);
        }
        if (!known || (errno != ENOENT && errno != ENOTDIR)) return false;
        while (known && path[known - 1] == '/') known--;
        while (known && path[known - 1] != '/') known--;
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
