/* The attempt's table: sorted entries that each end in a NUL, which all of the job's processes map and share. */
#include "watch.h"

#include <sys/mman.h>

static const char *table, *table_end;

static int open_table(int flags) {
    char path[PATH_MAX];
    return JOIN(path, watch_folder, "table") ? sys_open(AT_FDCWD, path, flags, 0) : -1;
}

bool load_table(void) {
    int fd = open_table(O_RDONLY);
    if (fd < 0) return false;
    off_t size = lseek(fd, 0, SEEK_END);
    const char *mapped = size > 0 ? mmap(NULL, size, PROT_READ, MAP_SHARED, fd, 0) : MAP_FAILED;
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

static const char *search(const char *prefix, const char *rest) {
    const char *low = table, *high = table_end;
    while (low && low < high) {
        const char *entry = low + (high - low) / 2;
        while (entry > low && entry[-1]) entry--;
        if (compare(entry + 1, prefix, rest) < 0) low = entry + strlen(entry) + 1;
        else high = entry;
    }
    return low < table_end ? low : NULL;
}

/* Return the first entry whose key is this one or sorts after it, or NULL. */
const char *entry_from(const char *key) { return search(key, ""); }

const char *next_entry(const char *entry) {
    entry += strlen(entry) + 1;
    return entry < table_end ? entry : NULL;
}

/* Return the entry whose key is `prefix` and then `rest`, or NULL. */
const char *find_entry(const char *prefix, const char *rest) {
    const char *entry = search(prefix, rest);
    return entry && compare(entry + 1, prefix, rest) == 0 ? entry : NULL;
}

/* Return what follows the prefix in the key that starts with it, or NULL. */
const char *setting(const char *prefix) {
    const char *entry = entry_from(prefix);
    return entry && has_prefix(entry + 1, prefix) ? entry + 1 + strlen(prefix) : NULL;
}

/* Write through the file: on a full disk, a write to the mapping could kill the program with SIGBUS. */
void change_table(const char *place, const void *bytes, size_t count) {
    int fd = memcmp(place, bytes, count) ? open_table(O_WRONLY) : -1;
    if (fd < 0) return;
    syscall(SYS_pwrite64, fd, bytes, count, place - table);
    sys_close(fd);
}

void set_state(const char *entry, char state) {
    if (entry) change_table(entry, &state, 1);
}

bool is_raised(const char *flag) {
    const char *entry = find_entry(flag, "");
    return entry && *entry == RAISED;
}

void raise_flag(const char *flag) { set_state(find_entry(flag, ""), RAISED); }
