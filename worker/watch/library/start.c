/* Sets the library up in a new process. Without a table beside it, every wrapper only calls the real function. */
#include "watch.h"

enum { NAMING_WORDS = 3 }; /* enough for `python -m notebook` */

char library_path[PATH_MAX], watch_folder[PATH_MAX];
bool sees_live_files;

void *find_next(const char *name) {
    /* Before glibc 2.36, dlsym gives the oldest posix_spawn, which runs files that are no programs with sh. */
    void *found = has_prefix(name, "posix_spawn") ? dlvsym(RTLD_NEXT, name, "GLIBC_2.15") : NULL;
    found = found ? found : dlsym(RTLD_NEXT, name);
    dlerror(); /* or the program would take our error for its own */
    return found;
}

/* A program that is built with AddressSanitizer would otherwise refuse to start behind a preloaded library. */
EXPORT const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }

static void look_at_program(int count, char **words) {
    for (int i = 0; i < count && i < NAMING_WORDS; i++) {
        const char *program = find_entry("!", name_of(words[i]));
        bool is_run = i == 0 || (i == 1 && words[1][0] == '/') || strcmp(words[i - 1], "-m") == 0;
        if (program && *program == READS_LIVE && i == 0) sees_live_files = true;
        if (program && *program == EDITS && is_run) raise_flag("=editing");
    }
}

/* The library finds its folder by its own path, so that LD_PRELOAD is all that a program has to inherit. */
__attribute__((constructor)) static void start(int count, char **words) {
    int saved = errno;
    Dl_info own;
    if (dladdr(library_path, &own) && JOIN(library_path, own.dli_fname) && JOIN(watch_folder, library_path)) {
        watch_folder[name_of(watch_folder) - watch_folder] = '\0';
        if (load_table()) {
            load_roots();
            look_at_program(count, words);
            guard_own_environment();
        }
    }
    errno = saved;
}
