/* The library that every job gets by LD_PRELOAD. docs/reference/watching.md says what it does, and
 * docs/internals/storage.md describes the folder in which it finds its table and leaves its records.
 *
 * Its code runs in signal handlers, between vfork and exec, and on small stacks. So it takes no lock, allocates only
 * where the wrapped call does, keeps no file open, and uses one buffer of PATH_MAX bytes for each path of a call.
 * Its own calls go straight to the kernel, or they would come back to its wrappers.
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
#define OLDEST(name) __asm__(".symver " #name "," #name "@GLIBC_2.2.5")
#elif defined(__aarch64__)
#define OLDEST(name) __asm__(".symver " #name "," #name "@GLIBC_2.17")
#else
#define OLDEST(name) __asm__("")
#endif
OLDEST(dlsym);
OLDEST(dlvsym);
OLDEST(dladdr);
OLDEST(dlerror);

#define EXPORT __attribute__((visibility("default")))
#define SAME_AS(name, other) __asm__(".globl " #name "\n.set " #name ", " #other)
/* For a function with a large buffer, which its caller would otherwise keep on the stack even when it is not called. */
#define OWN_FRAME __attribute__((noinline))

/* REAL(f) is the function that the wrapper f stands in for. The linker gathers every use into one section, so that
 * start.c can look them all up when the library loads: dlsym is not safe in a signal handler. */
struct real {
    const char *name;
    void *address;
};
#define REAL(name)                                                                                                     \
    ({                                                                                                                 \
        static struct real real __attribute__((section("reals"))) = {#name, NULL};                                     \
        (__typeof__(&name))address_of(&real);                                                                          \
    })

#define sys_open(dir, path, flags, mode) (int)syscall(SYS_openat, dir, path, (flags) | O_CLOEXEC, mode)
#define sys_stat(dir, path, found, flags) (int)syscall(SYS_newfstatat, dir, path, found, flags)
#define sys_close(fd) syscall(SYS_close, fd)
#define exists(path) (syscall(SYS_faccessat, AT_FDCWD, path, F_OK) == 0)

/* start.c */
extern char library_path[PATH_MAX]; /* as LD_PRELOAD names it */
extern char watch_folder[PATH_MAX]; /* the folder that holds it, with a slash at the end */
extern bool is_watching;            /* the table is loaded */
extern bool sees_live_files;        /* this program is one that is never served from the snapshot */
extern bool checks_order;           /* other jobs of its batch are to see its files as they would under bash */
void *address_of(struct real *real);

/* table.c. An entry is a state and then a key. gpuqueue/local/watch_table.py writes them, and explains the states. */
enum state {
    /* of a snapshot's paths */
    FROZEN = 'F',
    PYTHON_FOLDER = 'P',
    FOLDER = 'D',
    BYTECODE_FOLDER = 'B',
    LIVE = 'L',
    /* of programs */
    READS_LIVE = 'G',
    EDITS = 'E',
    LEAVES = 'C',
    SHIMMED = 'S',
    HARMLESS = 'H',
    /* of flags */
    RAISED = '1',
};
bool load_table(void);
const char *find_entry(const char *prefix, const char *rest);
const char *next_below(const char *folder_key, const char *previous);
bool has_state(const char *prefix, const char *rest, enum state state);
const char *setting(const char *prefix);
bool is_raised(const char *flag);
void raise_flag(const char *flag);
void change_table(const char *place, const void *bytes, size_t count);
void set_state(const char *entry, char state);

/* text.c. JOIN fills a buffer of PATH_MAX bytes, and says whether all fitted. JOINED declares one of the right size. */
#define JOIN(out, ...) (join(out, PATH_MAX, __VA_ARGS__, (char *)NULL) < PATH_MAX)
#define JOINED(name, ...)                                                                                              \
    char name[join(NULL, 0, __VA_ARGS__, (char *)NULL) + 1];                                                           \
    join(name, sizeof name, __VA_ARGS__, (char *)NULL)
enum { DECIMAL_BYTES = 21 };
size_t join(char *out, size_t room, ...);
char *put(char *out, const char *text, size_t length);
char *decimal(char out[static DECIMAL_BYTES], uint64_t number);
bool has_prefix(const char *text, const char *prefix);
bool has_suffix(const char *text, const char *suffix);
uint64_t hash_of(const char *text, unsigned seed);

/* paths.c. Here and below, each `out` has room for PATH_MAX bytes. */
const char *name_of(const char *path);
bool is_special(const char *path);
bool cut_name(char *path);
bool path_of_fd(int fd, char *out);
bool absolute_path(int dir, const char *path, char *out);
bool real_path(int dir, const char *path, bool follow, char *out);
void make_folders(char *path);

/* roots.c. A path under root N has the key N/PATH. */
enum found { OUTSIDE, IN_ROOT, IN_COPY };
void load_roots(void);
enum found to_key(char *path);
bool climbs_from_root(int dir, const char *path, char *scratch);
const char *root_of(const char *key);
bool live_path(const char *key, char *out);
bool copy_path(const char *key, char *out);

/* records.c. The letters are those of the records, which gpuqueue/files/records.py explains. */
enum use {
    LOOK = 'S',
    READ = 'R',
    LIST = 'L',
    MISS = 'M',
    CLEAR = 'Q', /* it tried to delete a path that was not there */
    ENTER = 'T', /* as by chdir; it is never recorded */
    MAKE = 'C',
    MAKE_FOLDER = 'K',
    MAKE_LINK = 'Y',
    WRITE = 'W',
    UPDATE = 'P',
    APPEND = 'A',
    DELETE = 'X',
    MOVE_FROM = 'G',
    MOVE_TO = 'H',
    RENAMED = 'J',
    CLOSE = 'Z',
    KEPT = 'B',
    UNSEEN = 'U',
    SET_ASIDE = 'E',
};
enum { NO_FILE = -1, A_FOLDER = -2, A_LINK = -3 }; /* in place of a size */
enum { MIB = 1 << 20 };
struct stamp {
    int64_t size;
    uint64_t changed_ns;
};
struct record {
    enum use use;
    uint64_t at_ns; /* 0 means now */
    struct stamp stamp;
    const char *path;
    const void *content; /* the file's bytes, if they are to follow */
};
uint64_t max_file_size(void);
uint64_t time_ns(void);
struct stamp stamp_of(const struct stat *file);
bool is_repeat(uint64_t what, enum use group, const char *path);
int64_t add_record(const char *file, struct record record);
void record_change(struct record record);
void record_event(enum use use, const char *path);

/* seen.c */
void record_read(enum use use, int dir, const char *path, int fd, char *scratch);

/* reads.c */
bool is_serving(void);
const char *route_bytecode(int dir, const char *path, bool writes, char *out);
const char *route_read(int dir, const char *path, bool follow, char *out);

/* edits.c */
bool is_edited(const char *key);
void make_own_folders(const char *root, char *path);
int set_edit_aside(const char *entry);
void restore_file(const char *key);
void restore_folder(const char *key);

/* marks.c */
void leave_marks(const char *entry);
void follow_marks(const char *entry);

/* access.c and changes.c */
struct access {
    enum use use;
    int dir;
    const char *asked; /* the path as the program gave it */
    const char *path;  /* what to give the real call */
    int fd;            /* what that call has opened, or -1 */
    int refusal;       /* an errno, if the call must not be made */
    bool is_noted;
    /* The rest is only for changes. */
    bool is_watched; /* it is in a watched folder */
    bool is_stream;  /* it is a pipe or a device, which keeps nothing */
    bool was_frozen; /* it was made live ahead of the call */
    uint64_t began_ns;
    struct stamp old;
    char buffer[PATH_MAX];
};
void begin_access(struct access *access, enum use use, int dir, const char *path, bool follow);
bool end_access(struct access *access, bool succeeded);
void begin_change(struct access *access, bool follow);
int end_change(struct access *access, int error);
void show_new_module(const char *key, bool is_own);

/* digests.c */
struct digest {
    bool is_wanted; /* otherwise the bytes are only counted */
    uint64_t bytes, sum, pending;
};
uint64_t finished_digest(struct digest digest, int fd, int64_t size);

/* versions.c */
struct digest *digest_to_fill(int fd);
void keep_old_bytes(const struct access *access);
bool follow_write(const struct access *access);

/* cards.c */
void own_cards(const char *wanted, char *out, size_t room);

/* environment.c */
enum { GUARDED_VARIABLES = 3 };
void guard_own_environment(void);
size_t room_for_variables(char *const given[]);
void guard_environment(char *const given[], bool preloads, char *out[], char *texts);

/* holding.c */
void free_trap_command(void);
void wait_if_held(const char *path);

/* torchrun.c */
void refuse_lone_worker(void);

/* logs.c */
int flags_keeping_log(int dir, const char *path, int flags);
const char *mode_keeping_log(const char *path, const char *mode);
