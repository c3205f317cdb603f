/* What is done before and after each call on a path. */
#include "watch.h"

static bool is_change(enum use use) { return use != LOOK && use != READ && use != LIST && use != ENTER; }

/* Return whether a path names a device, a descriptor or a process, and so none of the job's files. */
static bool is_special(const char *path) {
    return has_prefix(path, "/proc/") || (has_prefix(path, "/dev/") && !has_prefix(path, "/dev/shm/"));
}

/* Say what a call is about to do with a path. It must then use `access->path`, unless there is a refusal. */
void begin_access(struct access *access, enum use use, int dir, const char *path, bool follow) {
    access->use = use;
    access->dir = dir;
    access->path = path;
    access->refusal = 0;
    access->is_noted = false;
    if (!is_watching || !path || !*path || is_special(path)) return;

    int saved = errno;
    const char *bytecode = use == DELETE ? NULL : route_bytecode(dir, path, is_change(use), access->buffer);
    if (bytecode) {
        access->path = bytecode;
    } else if (is_change(use)) {
        begin_change(access, follow);
        access->is_noted = true;
    } else if (use == ENTER) {
        if (real_path(dir, path, true, access->buffer) && to_key(access->buffer)) restore_folder(access->buffer);
    } else {
        access->path = route_read(dir, path, follow, access->buffer);
        access->is_noted = access->path == path;
    }
    errno = saved;
}

static void end_read(struct access *access, int error) {
    char *key = access->buffer;
    if (!error || error == ENOENT) record_read(error ? MISS : access->use, access->dir, access->path, key);
    if (error || !has_suffix(access->path, ".py") || !is_serving()) return;
    if (absolute_path(access->dir, access->path, key) && to_key(key) && !find_entry(key, ""))
        show_new_module(key, false);
}

/* Say how the call went. Returns whether it counts as a success, which only for a deletion may be another answer. */
bool end_access(struct access *access, bool succeeded) {
    if (!access->is_noted) return succeeded;
    int saved = errno, error = succeeded ? 0 : errno;
    if (is_change(access->use)) error = end_change(access, error);
    else end_read(access, error);
    errno = error ? error : saved;
    return !error;
}
