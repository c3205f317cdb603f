/* The attempt's table: sorted entries that each end in a NUL, which all of the job's processes map and share. */
#include "watch.h"

#include <sys/mman.h>

static const char *table, *table_end;
static bool is_writable;

static int open_table(int flags) {
    JOINED(path, watch_folder, "table");
    return sys_open(AT_FDCWD, path, flags, 0);
}

bool load_table(void) {
    int fd = open_table(O_RDWR);
    is_writable = fd >= 0; /* a sandbox may show it read-only */
    if (!is_writable && (fd = open_table(O_RDONLY)) < 0) return false;
    off_t size = lseek(fd, 0, SEEK_END);
    const char *mapped = mmap(NULL, size, is_writable ? PROT_READ | PROT_WRITE : PROT_READ, MAP_SHARED, fd, 0);
    sys_close(fd);
    if (mapped == MAP_FAILED || mapped[size - 1] != '\0') return false;
    table_end = mapped + size;
    table = mapped;
    return true;
}

/* Compare a key with the text that `prefix` and `rest` make together. */
static int compare(const char *key, const char *prefix, const char *rest) {
    size_t length = strlen(prefix);
    int order = strncmp(key, prefix, length);
    return order ? order : strcmp(key + length, rest);
}

/* Return the first entry whose key is `prefix` and then `rest`, or sorts after that, or else NULL. */
static const char *search(const char *prefix, const char *rest) {
    const char *low = table, *high = table_end;
    while (low && low < high) {
        const char *end_of_previous = memrchr(low, '\0', (high - low) / 2);
        const char *entry = end_of_previous ? end_of_previous + 1 : low;
        if (compare(entry + 1, prefix, rest) < 0) low = entry + strlen(entry) + 1;
        else high = entry;
    }
    return low < table_end ? low : NULL;
}

/* Return the entry whose key is `prefix` and then `rest`, or NULL. */
const char *find_entry(const char *prefix, const char *rest) {
    const char *entry = search(prefix, rest);
    return entry && compare(entry + 1, prefix, rest) == 0 ? entry : NULL;
}

/* Go through the entries under a folder, at any depth. `previous` is NULL at first, and the result is at the end. */
const char *next_below(const char *folder_key, const char *previous) {
    const char *entry = previous ? previous + strlen(previous) + 1 : search(folder_key, "/");
    if (!entry || entry >= table_end || !has_prefix(entry + 1, folder_key)) return NULL;
    return entry[1 + strlen(folder_key)] == '/' ? entry : NULL;
}

bool has_state(const char *prefix, const char *rest, enum state state) {
    const char *entry = find_entry(prefix, rest);
    return entry && *entry == (char)state;
}

/* Return what follows the prefix in the key that starts with it, or NULL. */
const char *setting(const char *prefix) {
    const char *entry = search(prefix, "");
    return entry && has_prefix(entry + 1, prefix) ? entry + 1 + strlen(prefix) : NULL;
}

/* Write through the file where that is possible: on a full disk, a write to the mapping could end in SIGBUS. */
void change_table(const char *place, const void *bytes, size_t count) {
    if (!is_writable || memcmp(place, bytes, count) == 0) return;
    int fd = place - table + count <= max_file_size() ? open_table(O_WRONLY) : -1;
    if (fd < 0) {
        memcpy((char *)place, bytes, count);
        return;
    }
    syscall(SYS_pwrite64, fd, bytes, count, place - table);
    sys_close(fd);
}

void set_state(const char *entry, char state) {
    if (entry) change_table(entry, &state, 1);
}

bool is_raised(const char *flag) { return has_state(flag, "", RAISED); }

void raise_flag(const char *flag) { set_state(find_entry(flag, ""), RAISED); }
