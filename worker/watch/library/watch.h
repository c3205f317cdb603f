/* The library that every job gets by LD_PRELOAD. docs/watching.md says what it does, and docs/storage.md describes
 * the folder in which it finds its table and leaves its records.
 *
 * Its code runs in signal handlers and between vfork and exec. So it takes no lock, allocates only where the wrapped
 * call does, and keeps no file open. Its own calls go straight to the kernel, or they would come back to its wrappers.
 */
#pragma once
#undef _FORTIFY_SOURCE /* it would define some of the wrapped functions inline */
#undef _FILE_OFFSET_BITS
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Ask for these in their oldest form, so that a library that is built on one machine loads on an older one. */
#if defined(__x86_64__)
#define OLDEST(name) __asm__(".symver " #name "," #name "@GLIBC_2.2.5");
#elif defined(__aarch64__)
#define OLDEST(name) __asm__(".symver " #name "," #name "@GLIBC_2.17");
#else
#define OLDEST(name)
#endif
OLDEST(dlsym) OLDEST(dlvsym) OLDEST(dladdr) OLDEST(dlerror)

#define EXPORT __attribute__((visibility("default")))

/* WRAPS(f) lets a file call REAL(f), the function that it stands in for. That is looked up when the library loads,
 * since dlsym is not safe in a signal handler. Only another library's start-up code can come sooner. */
#define WRAPS(name)                                                                                                    \
    static void *next_##name;                                                                                          \
    __attribute__((constructor)) static void find_##name(void) { next_##name = find_next(#name); }
#define REAL(name) ((__typeof__(&name))(next_##name ? next_##name : find_next(#name)))

#define sys_open(dir, path, flags, mode) (int)syscall(SYS_openat, dir, path, (flags) | O_CLOEXEC, mode)
#define sys_stat(dir, path, found, flags) (int)syscall(SYS_newfstatat, dir, path, found, flags)
#define sys_close(fd) syscall(SYS_close, fd)
#define exists(path) (syscall(SYS_faccessat, AT_FDCWD, path, F_OK) == 0)

/* start.c */
extern char library_path[PATH_MAX]; /* as LD_PRELOAD names it */
extern char watch_folder[PATH_MAX]; /* the folder that holds it, with a slash at the end */
extern bool sees_live_files;        /* this program is one that is never served from the snapshot */
void *find_next(const char *name);

/* table.c. An entry is a state and then a key. gpuqueue/local/watch_table.py writes them, and has the same states. */
enum state {
    FROZEN = 'F', PYTHON_FOLDER = 'P', FOLDER = 'D', BYTECODE_FOLDER = 'B', LIVE = 'L', /* of a snapshot's paths */
    READS_LIVE = 'G', EDITS = 'E', LEAVES = 'C', HARMLESS = 'H',                         /* of programs */
    CLEAR = '0', RAISED = '1',                                                           /* of flags */
};
bool load_table(void);
const char *entry_from(const char *key);
const char *next_entry(const char *entry);
const char *find_entry(const char *prefix, const char *rest);
const char *setting(const char *prefix);
bool is_raised(const char *flag);
void raise_flag(const char *flag);
void change_table(const char *place, const void *bytes, size_t count);
void set_state(const char *entry, char state);

/* paths.c. Each `out` has room for PATH_MAX bytes. */
#define JOIN(out, ...) join(out, __VA_ARGS__, (char *)NULL)
bool join(char *out, ...);
char *decimal(char out[static 21], uint64_t number);
bool has_prefix(const char *text, const char *prefix);
bool has_suffix(const char *text, const char *suffix);
const char *name_of(const char *path);
bool cut_name(char *path);
bool absolute_path(int dir, const char *path, char *out);
bool real_path(int dir, const char *path, bool follow, char *out);
void make_folders(char *path);

/* roots.c. A path under root N has the key N/PATH. */
enum found { OUTSIDE, IN_ROOT, IN_COPY };
void load_roots(void);
enum found key_of(const char *path, char *key);
bool live_path(const char *key, char *out);
bool copy_path(const char *key, char *out);

/* records.c. The letters are those of the records. */
enum use {
    LOOK = 'S', READ = 'R', LIST = 'L', MISS = 'M', READ_IN = 'I', ENTER = 'T',
    MAKE = 'C', WRITE = 'W', APPEND = 'A', DELETE = 'X', MOVE_FROM = '<', MOVE_TO = '>',
    UNSEEN = 'U', SET_ASIDE = 'E',
};
enum { NO_FILE = -1, A_FOLDER = -2 }; /* in place of a size */
void record_read(enum use use, int dir, const char *path);
void record_change(enum use use, const char *path, int64_t old_size);
void record_event(enum use use, const char *path);

/* reads.c */
bool is_serving(void);
const char *route_bytecode(int dir, const char *path, bool writes, char *out);
const char *route_read(int dir, const char *path, bool follow, char *out);

/* edits.c */
bool is_edited(const char *key);
int set_edit_aside(const char *key);

/* access.c */
struct access {
    enum use use;
    int dir;
    const char *path; /* what to give the real call */
    int refusal;      /* an errno, if the call must not be made */
    bool is_noted;
    int64_t old_size;
    char buffer[PATH_MAX];
};
void begin_access(struct access *access, enum use use, int dir, const char *path, bool follow);
bool end_access(struct access *access, bool succeeded);

/* cards.c */
bool own_cards(const char *wanted, char *out);

/* environment.c */
enum { GUARDED_VARIABLES = 3 };
void guard_own_environment(void);
void guard_environment(char *const given[], bool preloads, char *out[], char buffers[][PATH_MAX]);
