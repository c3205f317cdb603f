/* What is done before and after each call on a path. A file that the job changes is live from then on. */
#include "watch.h"

static bool is_change(enum use use) { return use != LOOK && use != READ && use != LIST && use != ENTER; }

/* A change of branch may have deleted a folder that the job still sees. It is made again for the job's own files. */
static void restore_folder(const char *key) {
    char path[PATH_MAX];
    const char *folder = find_entry(key, "");
    if (folder && (*folder == FOLDER || *folder == PYTHON_FOLDER) && is_serving() && live_path(key, path))
        if (!exists(path) && JOIN(path, path, "/")) make_folders(path);
}

static void begin_change(struct access *access, bool follow) {
    char key[PATH_MAX];
    struct stat old;
    if (!real_path(access->dir, access->path, follow, access->buffer)) {
        if (errno == EMFILE || errno == ENFILE) raise_flag("=lost_changes");
        return;
    }
    access->is_noted = true;
    enum found found = key_of(access->buffer, key);
    if (found && live_path(key, access->buffer)) {
        if (found == IN_COPY) access->path = access->buffer; /* it is relative to a folder that was served */
        const char *entry = find_entry(key, "");
        bool destroys = access->use == WRITE || access->use == DELETE || access->use == MOVE_TO;
        if (entry && *entry == FROZEN && destroys && !is_raised("=editing")) access->refusal = set_edit_aside(key);
        if (access->use != DELETE && cut_name(key)) restore_folder(key);
    }
    bool is_there = sys_stat(access->dir, access->path, &old, follow ? 0 : AT_SYMLINK_NOFOLLOW) == 0;
    access->old_size = !is_there ? NO_FILE : S_ISDIR(old.st_mode) ? A_FOLDER : old.st_size;
}

/* Say what a call is about to do with a path. It must then use `access->path`, unless there is a refusal. */
void begin_access(struct access *access, enum use use, int dir, const char *path, bool follow) {
    access->use = use;
    access->dir = dir;
    access->path = path;
    access->refusal = 0;
    access->is_noted = false;
    if (!path || !*path || has_prefix(path, "/dev/fd/") || strcmp(path, "/dev/null") == 0) return;
    if (has_prefix(path, "/proc/") || !setting("=root0=")) return;

    int saved = errno;
    const char *bytecode = use == DELETE ? NULL : route_bytecode(dir, path, is_change(use), access->buffer);
    if (bytecode) {
        access->path = bytecode;
    } else if (is_change(use)) {
        begin_change(access, follow);
    } else if (use == ENTER) {
        bool is_inside = real_path(dir, path, true, access->buffer) && key_of(access->buffer, access->buffer);
        if (is_inside) restore_folder(access->buffer);
    } else {
        access->path = route_read(dir, path, follow, access->buffer);
        access->is_noted = access->path == path;
    }
    errno = saved;
}

static void make_live(const char *entry, char *key) {
    set_state(entry, LIVE);
    if (!JOIN(key, key, "/")) return;
    for (entry = entry_from(key); entry && has_prefix(entry + 1, key); entry = next_entry(entry)) set_state(entry, LIVE);
}

/* Python files that are not in the snapshot are hidden from imports. One that the job has made must not be. */
static void show_new_module(char *key) {
    for (int levels = has_suffix(key, "/__init__.py") ? 2 : 1; levels && cut_name(key); levels--) {
        const char *folder = find_entry(key, "");
        if (folder && *folder == PYTHON_FOLDER) set_state(folder, FOLDER);
    }
}

static bool end_change(struct access *access, bool succeeded) {
    char key[PATH_MAX];
    bool is_missing = !succeeded && errno == ENOENT, is_inside = key_of(access->buffer, key);
    const char *entry = is_inside ? find_entry(key, "") : NULL;
    /* To the job a frozen file is there, and so can be deleted, even if the live one is gone. */
    succeeded |= is_missing && access->use == DELETE && entry && *entry != LIVE && is_serving();
    if (!succeeded) return false;
    if (entry && (*entry == FROZEN || access->use != MAKE)) make_live(entry, key);
    if (is_inside && !entry && has_suffix(key, ".py")) show_new_module(key);
    bool is_new = access->old_size == NO_FILE && (access->use == WRITE || access->use == APPEND);
    record_change(is_new ? MAKE : access->use, access->buffer, access->old_size);
    return true;
}

/* Say how the call went. Returns whether the program is to be told that it succeeded. */
bool end_access(struct access *access, bool succeeded) {
    int saved = errno;
    if (access->is_noted && is_change(access->use)) succeeded = end_change(access, succeeded);
    else if (access->is_noted && (succeeded || errno == ENOENT))
        record_read(succeeded ? access->use : MISS, access->dir, access->path);
    errno = saved;
    return succeeded;
}
