/* Finds the file that a read is served from: the snapshot's copy for what is frozen, and otherwise the live one. */
#include "watch.h"

static const char NOTHING[] = "/proc/self/none"; /* a path that never exists */

/* Return whether this process gets its reads from a snapshot. The first snapshot's root has the key 0. */
bool is_serving(void) { return !sees_live_files && find_entry("0", "") && !is_raised("=editing"); }

static bool find_key(int dir, const char *path, bool follow, char *out) {
    return real_path(dir, path, follow, out) && to_key(out);
}

/* Python takes cached bytecode whose source has the same size and second. A run by hand could so take a snapshot's
 * bytecode for that of an edit, and the reverse. So the bytecode of a frozen module is kept with the copy.
 * Returns the path to use, or NULL if this is no such bytecode. */
const char *route_bytecode(int dir, const char *path, bool writes, char *out) {
    const char *name = name_of(path);
    if (!strstr(name, ".pyc") || !strstr(path, "__pycache__/") || strlen(name) > NAME_MAX) return NULL;
    JOINED(source, "/", name);
    strcpy(strchr(source, '.'), ".py");
    if (!is_serving() || !find_entry(source, "") || !find_key(dir, path, false, out) || !cut_name(out)) return NULL;
    if (!has_suffix(out, "/__pycache__") || !cut_name(out) || !has_state(out, source, FROZEN)) return NULL;
    if (!copy_path(out, out) || !JOIN(out, out, "/__pycache__/", name)) return NULL;
    if (writes || exists(out)) return out;
    /* Python takes an empty file for no cache, and a program that copies the folder still finds what it listed. */
    return syscall(SYS_faccessat, dir, path, F_OK) == 0 && JOIN(out, watch_folder, "empty") ? out : NOTHING;
}

/* Return whether this is the __init__.py of a new package, which Python would import in place of a frozen module. */
static bool hides_frozen_module(char *key) {
    return has_suffix(key, "/__init__.py") && cut_name(key) && has_state(key, ".py", FROZEN) && cut_name(key) &&
           has_state(key, "", PYTHON_FOLDER);
}

/* Return the path to read: `path` itself, or an absolute one. */
const char *route_read(int dir, const char *path, bool follow, char *out) {
    const char *name = name_of(path);
    bool names_folder = !*name || strcmp(name, ".") == 0 || strcmp(name, "..") == 0;
    /* Resolving a path costs several calls, so the table also lists the names that any of its paths end in. */
    if ((!names_folder && !find_entry("/", name)) || !is_serving()) return path;

    bool is_inside = find_key(dir, path, false, out);
    const char *entry = is_inside ? find_entry(out, "") : NULL;
    if (is_inside && !entry && hides_frozen_module(out)) return NOTHING;
    bool is_link = syscall(SYS_readlinkat, dir, path, out, 1) > 0;
    if (is_link && !follow) return path;
    if (is_link) {
        /* A link that is in the snapshot keeps its own copy, unless the job has written to what it leads to. */
        const char *target = find_key(dir, path, true, out) ? find_entry(out, "") : NULL;
        if (target && (!entry || *entry == LIVE || *target == LIVE)) entry = target;
    }
    if (entry && *entry == FROZEN) follow_marks(entry);
    if (!entry || *entry == LIVE || (*entry == FROZEN && names_folder)) return path;

    struct stat live; /* a folder is served only if it is gone, since the live one has the data too */
    if (*entry != FROZEN && sys_stat(dir, path, &live, 0) == 0 && S_ISDIR(live.st_mode)) return path;
    if (copy_path(entry + 1, out) && exists(out)) return out;
    raise_flag("=lost_copy");
    return path;
}
