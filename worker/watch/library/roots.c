/* The folders that are watched: the root of each of the job's snapshots, and last the job's own folder. */
#include "watch.h"

enum { MAX_ROOTS = 10 }; /* a root's number is one digit */

static struct {
    const char *spelled; /* as the job's submitter spells it, which holds on every node */
    char real[PATH_MAX], copy[PATH_MAX];
} roots[MAX_ROOTS];
static int root_count;

void load_roots(void) {
    char name[] = "=root0=", link[PATH_MAX];
    for (int i = 0; i < MAX_ROOTS; i++) {
        char number[] = {name[5] = '0' + i, '\0'};
        if (!(roots[i].spelled = setting(name))) return;
        if (!real_path(AT_FDCWD, roots[i].spelled, true, roots[i].real)) JOIN(roots[i].real, roots[i].spelled);
        if (!copy_path(number, link) || !real_path(AT_FDCWD, link, true, roots[i].copy)) return;
        root_count = i + 1;
    }
}

static const char *below(const char *path, const char *folder) {
    size_t length = strlen(folder);
    return strncmp(path, folder, length) == 0 && (path[length] == '/' || !path[length]) ? path + length : NULL;
}

/* Work out an absolute path's key. `key` may be `path` itself. The first root that holds the path counts. */
enum found key_of(const char *path, char *key) {
    for (int i = 0; i < root_count; i++) {
        const char *in_copy = below(path, roots[i].copy), *rest = in_copy;
        if (rest || (rest = below(path, roots[i].real)) || (rest = below(path, roots[i].spelled))) {
            if (strlen(rest) + 2 > PATH_MAX) return OUTSIDE;
            memmove(key + 1, rest, strlen(rest) + 1);
            *key = '0' + i;
            return in_copy ? IN_COPY : IN_ROOT;
        }
    }
    return OUTSIDE;
}

bool live_path(const char *key, char *out) { return JOIN(out, roots[*key - '0'].spelled, key + 1); }

bool copy_path(const char *key, char *out) { return JOIN(out, watch_folder, key); }
