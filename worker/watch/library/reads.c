/* Finds the file that a read is served from: the snapshot's copy for what is frozen, and otherwise the live one. */
#include "watch.h"

static const char NOTHING[] = "/proc/self/none";

bool is_serving(void) { return !sees_live_files && find_entry("0", "") && !is_raised("=editing"); }

static bool locate(int dir, const char *path, bool follow, char *key) {
    return real_path(dir, path, follow, key) && key_of(key, key);
}

static bool has_state(const char *key, const char *suffix, enum state state) {
    const char *entry = find_entry(key, suffix);
    return entry && *entry == (char)state;
}

/* Python takes cached bytecode whose source has the same size and second. A run by hand could so take a snapshot's
 * bytecode for that of an edit, and the reverse. So the bytecode of a frozen module is kept with the copy. */
const char *route_bytecode(int dir, const char *path, bool writes, char *out) {
    const char *name = name_of(path);
    char key[PATH_MAX];
    if (!strstr(name, ".pyc") || !strstr(path, "__pycache__/") || !is_serving() || !JOIN(key, name)) return NULL;
    *strchr(key, '.') = '\0';
    if (!JOIN(out, key, ".py") || !find_entry("/", out)) return NULL;
    if (!locate(dir, path, false, key)) return NULL;

    char source[PATH_MAX];
    if (!JOIN(source, key) || !cut_name(source) || !has_suffix(source, "/__pycache__")) return NULL;
    if (!cut_name(source) || !JOIN(source, source, "/") || !has_state(source, out, FROZEN)) return NULL;
    if (!copy_path(key, out)) return NULL;
    if (writes || exists(out)) return out;
    /* Python takes an empty file for no cache, and a program that copies the folder still finds what it listed. */
    return syscall(SYS_faccessat, dir, path, F_OK) == 0 && JOIN(out, watch_folder, "empty") ? out : NOTHING;
}

/* Return whether this is the __init__.py of a new package, which Python would import in place of a frozen module. */
static bool hides_frozen_module(char *key) {
    return has_suffix(key, "/__init__.py") && cut_name(key) && has_state(key, ".py", FROZEN) && cut_name(key) &&
           has_state(key, "", PYTHON_FOLDER);
}

/* Return the path to read: `path` itself, or an absolute one in `out`. */
const char *route_read(int dir, const char *path, bool follow, char *out) {
    const char *name = name_of(path);
    /* Resolving a path costs several calls, so the table also lists the names that any of its paths end in. */
    if (!is_serving() || (*name && strcmp(name, ".") && strcmp(name, "..") && !find_entry("/", name))) return path;

    bool is_inside = locate(dir, path, false, out);
    const char *entry = is_inside ? find_entry(out, "") : NULL;
    if (is_inside && !entry && hides_frozen_module(out)) return NOTHING;
    if (syscall(SYS_readlinkat, dir, path, out, 1) > 0) {
        if (!follow) return path;
        const char *target = locate(dir, path, true, out) ? find_entry(out, "") : NULL;
        if (target && (!entry || *target == LIVE)) entry = target;
    }
    if (!entry || *entry == LIVE) return path;

    struct stat live;
    if (*entry != FROZEN && sys_stat(dir, path, &live, 0) == 0 && S_ISDIR(live.st_mode)) return path;
    if (*entry == FROZEN && !*name) return path; /* a slash after a file's name is an error */
    if (copy_path(entry + 1, out) && exists(out)) return out;
    raise_flag("=lost_copy");
    return path;
}
