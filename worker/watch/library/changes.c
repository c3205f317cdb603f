/* Follows the calls that change a file. One that the job changes is live from then on, for all of its processes. */
#include "watch.h"

/* Get the live twin of a frozen file ready for a change. Returns 0 or an errno. */
static int prepare_file(enum use use, const char *entry) {
    if (use == WRITE || use == UPDATE || use == APPEND || use == MOVE_FROM) restore_file(entry + 1);
    return use == MAKE || use == APPEND ? 0 : set_edit_aside(entry);
}

static void prepare_entry(struct access *access, const char *entry) {
    follow_marks(entry); /* what another job has written is no edit */
    if (*entry == FROZEN) {
        access->refusal = prepare_file(access->use, entry);
        /* Made live only after the call, it would for a moment look like an edit to the job's other processes. */
        access->was_frozen = !access->refusal && access->use != MAKE && *entry == FROZEN;
        if (access->was_frozen) set_state(entry, LIVE);
    } else if (access->use == MOVE_FROM) { /* the job may go on to delete the folder under its new name */
        for (const char *inner = NULL; !access->refusal && (inner = next_below(entry + 1, inner));) {
            if (*inner == FROZEN) access->refusal = prepare_file(MOVE_FROM, inner);
        }
    }
}

/* Return whether the path starts in a watched folder as it is spelled. A link or .. there may lead anywhere. */
static OWN_FRAME bool is_spelled_inside(const struct access *access) {
    char spelled[PATH_MAX];
    if (climbs_from_root(access->dir, access->path, spelled)) return true;
    return absolute_path(access->dir, access->path, spelled) && to_key(spelled);
}

/* Leaves the file's absolute path in the buffer, or nothing if that is too long. */
void begin_change(struct access *access, bool follow) {
    char *buffer = access->buffer;
    access->was_frozen = false;
    /* Most files that are written are new. Knowing that saves real_path two calls. */
    struct stat old;
    bool is_there = sys_stat(access->dir, access->path, &old, AT_SYMLINK_NOFOLLOW) == 0;
    bool via_link = follow && is_there && S_ISLNK(old.st_mode);
    bool look_again = via_link; /* the call will reach another file, or one that is put back below */
    if (!real_path(access->dir, access->path, via_link, buffer)) *buffer = '\0';
    enum found found = *buffer ? to_key(buffer) : OUTSIDE;
    /* git keeps its own account of a checkout, which an undo of its files would contradict. */
    access->is_watched = !sees_live_files && (found || is_spelled_inside(access));
    if (found) {
        char *slash = strrchr(buffer, '/');
        if (slash && access->use != DELETE) {
            *slash = '\0';
            restore_folder(buffer);
            *slash = '/';
        }
        const char *entry = find_entry(buffer, "");
        if (entry && !is_raised("=editing")) prepare_entry(access, entry);
        if (!live_path(buffer, buffer)) *buffer = '\0';
        if (found == IN_COPY) access->path = buffer; /* it is relative to a folder that was served */
        look_again |= entry || found == IN_COPY;
    }
    if (look_again) is_there = sys_stat(access->dir, access->path, &old, follow ? 0 : AT_SYMLINK_NOFOLLOW) == 0;
    access->is_stream = is_there && !S_ISREG(old.st_mode) && !S_ISDIR(old.st_mode) && !S_ISLNK(old.st_mode);
    access->old = stamp_of(is_there ? &old : NULL);
    if (access->is_watched && access->use != APPEND && access->use != UPDATE && !access->refusal)
        keep_old_bytes(access);
    /* Between the look and the change, so that of two jobs the one with the earlier time has seen the older file. */
    access->began_ns = time_ns();
}

static bool holds_frozen_files(const char *key) {
    const char *entry = next_below(key, NULL);
    while (entry && *entry != FROZEN) entry = next_below(key, entry);
    return entry;
}

/* Return the outcome of a deletion among the files as the job sees them, given that among the live ones. */
static int outcome_of_deletion(struct access *access, const char *entry, int error) {
    if ((error && error != ENOENT) || (*entry == LIVE && !access->was_frozen) || !is_serving()) return error;
    return holds_frozen_files(entry + 1) ? ENOTEMPTY : 0;
}

/* A deletion leaves no mark: its folder would get in the way of a program that is emptying the root. */
static void make_live(const char *entry, enum use use) {
    set_state(entry, LIVE);
    if (use != DELETE) leave_marks(entry);
    for (const char *inner = NULL; (inner = next_below(entry + 1, inner));) {
        if (*inner == FROZEN) leave_marks(inner);
        set_state(inner, LIVE);
    }
}

/* Python files that are not in the snapshot are hidden from imports. One that the job has made, or has found by its
 * name, must not be. */
void show_new_module(const char *key, bool is_own) {
    JOINED(folder, key);
    for (int levels = has_suffix(key, "/__init__.py") ? 2 : 1; levels && cut_name(folder); levels--) {
        const char *entry = find_entry(folder, "");
        if (!entry || *entry != PYTHON_FOLDER) continue;
        if (is_own) leave_marks(entry);
        set_state(entry, FOLDER);
    }
}

static void note_change(const struct access *access) {
    enum use use = access->use;
    struct record record = {.use = use, .at_ns = access->began_ns, .stamp = access->old, .path = access->buffer};
    struct stat made;
    if (use == MAKE && sys_stat(AT_FDCWD, access->buffer, &made, AT_SYMLINK_NOFOLLOW) == 0) {
        record.use = S_ISDIR(made.st_mode) ? MAKE_FOLDER : S_ISLNK(made.st_mode) ? MAKE_LINK : MAKE;
    }
    if (use == UPDATE && access->is_watched) keep_old_bytes(access);
    bool is_followed = follow_write(access), is_opened = use == WRITE || use == UPDATE || use == APPEND;
    if (is_repeat(2 * use + is_followed, WRITE, access->buffer) && is_opened && !is_followed) return;
    if (!access->is_watched) record.use += 'a' - 'A';
    record_change(record);
}

/* `error` is the call's errno, or 0. Returns the one that the program is to get. */
int end_change(struct access *access, int error) {
    char *buffer = access->buffer;
    if (!*buffer) {
        if (!error) raise_flag("=lost_changes");
        return error;
    }
    if (to_key(buffer)) {
        const char *entry = find_entry(buffer, "");
        if (entry && access->use == DELETE) error = outcome_of_deletion(access, entry, error);
        if (error && access->was_frozen) set_state(entry, FROZEN);
        if (!error && entry && (*entry == FROZEN || *entry == LIVE || access->use != MAKE))
            make_live(entry, access->use);
        if (!error && !entry && access->use != DELETE && has_suffix(buffer, ".py")) show_new_module(buffer, true);
        live_path(buffer, buffer);
    }
    if (!error && !access->is_stream) note_change(access);
    return error;
}
