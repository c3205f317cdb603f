/* Notes what the job has seen in the watched folders: the files that it read, looked at or missed, and its listings. */
#include "watch.h"

enum { FINE_READS_BYTES = 3 * MIB, FINE_MISSES_BYTES = 4 * MIB, MAX_READS_BYTES = 5 * MIB };
enum { GROUPS = 1024, RECORDS_PER_LEVEL = 8 };

/* Once records are many, each process counts those that it adds for each group of paths. A group's first few paths
 * stay exact, as a checkpoint's does beside a million images. Its later ones become ever wider patterns. */
static uint16_t *count_of_group(enum use use, char *key) {
    static uint16_t counts[GROUPS];
    const char *dot = strrchr(name_of(key), '.');
    uint64_t hash = hash_of(dot ? dot : "", use);
    /* A group is one use of one extension, below one of a root's own folders. */
    char *top = strchr(key, '/'), *end = top ? strchr(top + 1, '/') : NULL;
    if (end) {
        *end = '\0';
        hash = hash_of(key, hash >> 20);
        *end = '/';
    }
    return &counts[(hash >> 20) % GROUPS];
}

/* Let a path stand for all the files in its folder that have its extension. At each further level, one more of its
 * folders stands for any, but never the first. */
static bool to_pattern(char *path, int levels) {
    char *name = (char *)name_of(path), *dot = strrchr(name, '.');
    if (name == path || dot == name || !*name) return false;
    memmove(name + 1, dot ? dot : "", dot ? strlen(dot) + 1 : 1);
    *name = '*';
    for (char *end = name - 1; levels > 1; levels--) {
        char *start = memrchr(path, '/', end - path);
        if (!start || start == strchr(path, '/')) break;
        memmove(start + 2, end, strlen(end) + 1);
        start[1] = '*';
        end = start;
    }
    return true;
}

static void add(enum use use, const char *path, struct stamp stamp) {
    int64_t size = add_record("reads", (struct record){.use = use, .stamp = stamp, .path = path});
    if (size > FINE_READS_BYTES) raise_flag("=many_reads");
    if (size > FINE_MISSES_BYTES) raise_flag("=many_misses");
    if (size > MAX_READS_BYTES) raise_flag("=lost_reads");
}

/* `fd` is the file or folder if it is open, and otherwise -1. A path that passes a link is noted twice: as it is
 * spelled, since the link may be changed, and with its links resolved, as changes are noted. */
void record_read(enum use use, int dir, const char *path, int fd, char *scratch) {
    bool climbs = climbs_from_root(dir, path, scratch);
    if (!absolute_path(dir, path, scratch)) return;
    bool is_inside = to_key(scratch);
    if (!(is_inside || climbs) || is_raised("=lost_reads")) return;
    bool are_many = use != LIST && is_raised(use == MISS ? "=many_misses" : "=many_reads");
    uint16_t *count = are_many ? count_of_group(use, scratch) : NULL;
    int levels = count ? __atomic_load_n(count, __ATOMIC_RELAXED) / RECORDS_PER_LEVEL : 0;
    bool is_coarse = levels && to_pattern(scratch, levels);
    struct stat file;
    bool has_stamp = fd >= 0 && use != LOOK && !is_coarse && syscall(SYS_fstat, fd, &file) == 0;
    if (has_stamp && S_ISFIFO(file.st_mode)) return;
    struct stamp stamp = stamp_of(has_stamp ? &file : NULL);
    /* A path is noted again only once it has changed, come or gone. */
    enum use group = use == MISS && !is_coarse ? LOOK : use;
    if (is_repeat(use + stamp.changed_ns + stamp.size, group, scratch)) return;
    if (is_inside && !live_path(scratch, scratch)) return;
    add(use, scratch, stamp);
    if (count && levels < UINT8_MAX) __atomic_add_fetch(count, 1, __ATOMIC_RELAXED);

    uint64_t spelled = hash_of(scratch, 0);
    if (!(fd >= 0 ? path_of_fd(fd, scratch) : real_path(dir, path, true, scratch))) return;
    bool is_key = to_key(scratch);
    if ((is_coarse && !to_pattern(scratch, levels)) || (is_key && !live_path(scratch, scratch))) return;
    if (hash_of(scratch, 0) != spelled && !is_special(scratch)) add(use, scratch, stamp);
}
