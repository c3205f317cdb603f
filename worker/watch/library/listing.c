/* Lists a folder as the job should see it. Python finds modules that way, so a frozen file is listed even if the live
 * one is gone, and a Python file that is newer than the snapshot is not. */
#include "watch.h"

#include <dirent.h>

enum { MAX_FDS = 1 << 16 };

struct listing {
    const char *folder; /* its entry in the table */
    char prefix[PATH_MAX];
    bool is_past_live_files;
    const char *next; /* the next entry to look at, once it is */
    struct dirent64 found;
};
static struct listing *listings[MAX_FDS]; /* by file descriptor, which needs no lock */

WRAPS(opendir) WRAPS(fdopendir) WRAPS(readdir64) WRAPS(rewinddir) WRAPS(closedir)

static struct listing *listing_of(DIR *stream) {
    return stream && dirfd(stream) < MAX_FDS ? listings[dirfd(stream)] : NULL;
}

static DIR *follow(DIR *stream) {
    if (!stream || dirfd(stream) >= MAX_FDS) return stream;
    int saved = errno, fd = dirfd(stream);
    char key[PATH_MAX];
    const char *folder = is_serving() && absolute_path(fd, "", key) && key_of(key, key) ? find_entry(key, "") : NULL;
    free(listings[fd]);
    listings[fd] = folder && JOIN(key, key, "/") ? calloc(1, sizeof(struct listing)) : NULL;
    if (listings[fd]) {
        listings[fd]->folder = folder;
        JOIN(listings[fd]->prefix, key);
    }
    errno = saved;
    return stream;
}

EXPORT DIR *opendir(const char *path) {
    struct access access;
    begin_access(&access, LIST, AT_FDCWD, path, true);
    DIR *stream = REAL(opendir)(access.path);
    end_access(&access, stream);
    return follow(stream);
}

EXPORT DIR *fdopendir(int fd) {
    DIR *stream = REAL(fdopendir)(fd);
    int saved = errno;
    if (stream && setting("=root0=")) record_read(LIST, fd, "");
    errno = saved;
    return follow(stream);
}

static bool is_hidden(struct listing *listing, const char *name) {
    return *listing->folder == PYTHON_FOLDER && has_suffix(name, ".py") && !find_entry(listing->prefix, name);
}

/* Return the next frozen file or folder that the live folder lacks. */
static struct dirent64 *next_missing(struct listing *listing, int fd) {
    for (const char *entry; (entry = listing->next) && has_prefix(entry + 1, listing->prefix);) {
        listing->next = next_entry(entry);
        const char *name = entry + 1 + strlen(listing->prefix);
        struct stat live;
        if (*entry == LIVE || *entry == BYTECODE_FOLDER || strchr(name, '/') || strlen(name) > NAME_MAX) continue;
        if (sys_stat(fd, name, &live, AT_SYMLINK_NOFOLLOW) == 0) continue;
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
    struct dirent64 *found = NULL;
    if (!listing->is_past_live_files) {
        errno = 0;
        do found = REAL(readdir64)(stream);
        while (found && is_hidden(listing, found->d_name));
        if (!found && errno) return NULL;
        listing->is_past_live_files = !found;
        listing->next = found ? NULL : entry_from(listing->prefix);
    }
    if (!found) found = next_missing(listing, dirfd(stream));
    errno = saved;
    return found;
}

EXPORT struct dirent *readdir(DIR *stream) { return (struct dirent *)readdir64(stream); }

EXPORT void rewinddir(DIR *stream) {
    struct listing *listing = listing_of(stream);
    if (listing) listing->is_past_live_files = false;
    REAL(rewinddir)(stream);
}

EXPORT int closedir(DIR *stream) {
    struct listing *listing = listing_of(stream);
    if (listing) listings[dirfd(stream)] = NULL;
    free(listing);
    return REAL(closedir)(stream);
}
