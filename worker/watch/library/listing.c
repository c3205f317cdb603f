/* Lists a folder as the job should see it. Python finds modules that way, so a frozen file is listed even if the live
 * one is gone, and a Python file that is newer than the snapshot is not. */
#include "watch.h"

#include <dirent.h>

enum { MAX_FDS = 1 << 16 };

struct listing {
    const char *folder;   /* its entry in the table */
    bool is_of_copy;      /* the live folder is gone */
    const char *previous; /* the last entry that was looked for in the live folder */
    struct dirent64 found;
};
static struct listing *listings[MAX_FDS]; /* by file descriptor, which needs no lock */

static struct listing *listing_of(DIR *stream) {
    return stream && dirfd(stream) < MAX_FDS ? listings[dirfd(stream)] : NULL;
}

static void begin_listing(DIR *stream, char *scratch) {
    int fd = dirfd(stream);
    if (fd >= MAX_FDS) return;
    enum found found = is_serving() && absolute_path(fd, "", scratch) ? to_key(scratch) : OUTSIDE;
    const char *folder = found ? find_entry(scratch, "") : NULL;
    if (folder) follow_marks(folder);
    free(listings[fd]);
    listings[fd] = folder ? malloc(sizeof(struct listing)) : NULL;
    if (listings[fd]) *listings[fd] = (struct listing){.folder = folder, .is_of_copy = found == IN_COPY};
}

EXPORT DIR *opendir(const char *path) {
    struct access access;
    begin_access(&access, LIST, AT_FDCWD, path, true);
    DIR *stream = REAL(opendir)(access.path);
    if (stream) access.fd = dirfd(stream);
    end_access(&access, stream);
    int saved = errno;
    if (stream) begin_listing(stream, access.buffer);
    errno = saved;
    return stream;
}

EXPORT DIR *fdopendir(int fd) {
    DIR *stream = REAL(fdopendir)(fd);
    if (!stream || !is_watching) return stream;
    int saved = errno;
    char scratch[PATH_MAX];
    record_read(LIST, fd, "", fd, scratch);
    begin_listing(stream, scratch);
    errno = saved;
    return stream;
}

/* Return whether an entry is listed whatever has become of its live twin. */
static bool is_listed(const char *entry) { return *entry != LIVE && *entry != BYTECODE_FOLDER; }

/* Return whether the job is to see what the kernel has listed, and correct that where needed. */
static bool is_shown(struct listing *listing, struct dirent64 *found) {
    JOINED(name, "/", found->d_name);
    const char *entry = find_entry(listing->folder + 1, name);
    if (listing->is_of_copy) return strcmp(name, "/.") == 0 || strcmp(name, "/..") == 0 || (entry && is_listed(entry));
    if (!entry) return *listing->folder != PYTHON_FOLDER || !has_suffix(name, ".py");
    /* A file has become a folder, or the reverse. Without a type the program calls stat, which is served. */
    if (is_listed(entry) && found->d_type == (*entry == FROZEN ? DT_DIR : DT_REG)) found->d_type = DT_UNKNOWN;
    return true;
}

/* Return the next frozen file or folder that the live folder lacks. */
static struct dirent64 *next_missing(struct listing *listing, int fd) {
    const char *key = listing->folder + 1;
    for (const char *entry; (entry = next_below(key, listing->previous));) {
        listing->previous = entry;
        const char *name = entry + 1 + strlen(key) + 1;
        struct stat live;
        if (!is_listed(entry) || strchr(name, '/') || strlen(name) > NAME_MAX) continue;
        if (sys_stat(fd, name, &live, AT_SYMLINK_NOFOLLOW) == 0 || errno != ENOENT) continue;
        listing->found.d_ino = 1; /* 0 would mean that it is deleted */
        listing->found.d_reclen = sizeof listing->found;
        listing->found.d_type = *entry == FROZEN ? DT_REG : DT_DIR;
        strcpy(listing->found.d_name, name);
        return &listing->found;
    }
    return NULL;
}

EXPORT struct dirent64 *readdir64(DIR *stream) {
    struct listing *listing = listing_of(stream);
    if (!listing) return REAL(readdir64)(stream);
    int saved = errno;
    errno = 0; /* only errno tells a failure from the end */
    struct dirent64 *found;
    do found = REAL(readdir64)(stream);
    while (found && !is_shown(listing, found));
    if (!found && errno) return NULL;
    if (!found) found = next_missing(listing, dirfd(stream));
    errno = saved;
    return found;
}
SAME_AS(readdir, readdir64);

EXPORT void rewinddir(DIR *stream) {
    struct listing *listing = listing_of(stream);
    if (listing) listing->previous = NULL;
    REAL(rewinddir)(stream);
}

EXPORT int closedir(DIR *stream) {
    struct listing *listing = listing_of(stream);
    if (listing) listings[dirfd(stream)] = NULL;
    free(listing);
    return REAL(closedir)(stream);
}
