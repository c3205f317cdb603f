/* The folders that are watched: the root of each of the job's snapshots, its own folder, and those that its command
 * names. */
#include "watch.h"

enum { MAX_ROOTS = 10 }; /* a root's number is one digit */

static struct {
    const char *spelled; /* as the job's submitter spells it, which holds on every node */
    char real[PATH_MAX]; /* with its links resolved */
    char copy[PATH_MAX]; /* where its snapshot is unpacked */
} roots[MAX_ROOTS];
static int root_count;

void load_roots(void) {
    for (int i = 0; i < MAX_ROOTS; i++) {
        char number[] = {'0' + i, '\0'};
        JOINED(name, "=root", number, "=");
        JOINED(link, watch_folder, number);
        const char *spelled = setting(name);
        if (!spelled || !real_path(AT_FDCWD, spelled, true, roots[i].real)) return;
        if (!real_path(AT_FDCWD, link, true, roots[i].copy)) return;
        roots[i].spelled = strcmp(spelled, "/") ? spelled : "";
        root_count = i + 1;
    }
}

/* Return the rest of a path that is in this folder, or NULL. */
static const char *below(const char *path, const char *folder) {
    size_t length = strlen(folder);
    return strncmp(path, folder, length) == 0 && (path[length] == '/' || !path[length]) ? path + length : NULL;
}

/* Write `first` and then `rest`, which may lie in `out`. */
static bool prepend(const char *first, const char *rest, char *out) {
    size_t length = strlen(first), rest_bytes = strlen(rest) + 1;
    if (length + rest_bytes > PATH_MAX) return false;
    memmove(out + length, rest, rest_bytes);
    memcpy(out, first, length);
    return true;
}

/* Turn an absolute path into its key, if a root holds it. The first such root counts. */
enum found to_key(char *path) {
    for (int i = 0; i < root_count; i++) {
        const char *in_copy = below(path, roots[i].copy), *rest = in_copy;
        if (!rest) rest = below(path, roots[i].real);
        if (!rest) rest = below(path, roots[i].spelled);
        char number[] = {'0' + i, '\0'};
        if (rest && prepend(number, rest, path)) return in_copy ? IN_COPY : IN_ROOT;
    }
    return OUTSIDE;
}

/* Return whether a path starts in a root and goes up to a name, as ../models does. A project that is no checkout has
 * no other sign of where it ends. `scratch` is overwritten. */
bool climbs_from_root(int dir, const char *path, char *scratch) {
    const char *up = has_prefix(path, "../") ? path : strstr(path, "/../");
    if (!up || !up[strspn(up, "./")] || up - path >= PATH_MAX) return false;
    char start[up - path + 2];
    put(start, path, up - path + (*up == '/'));
    return absolute_path(dir, start, scratch) && to_key(scratch);
}

const char *root_of(const char *key) { return roots[*key - '0'].spelled; }

/* For these two, `out` may be `key` itself. */
bool live_path(const char *key, char *out) { return prepend(root_of(key), key + 1, out); }
bool copy_path(const char *key, char *out) { return prepend(watch_folder, key, out); }
