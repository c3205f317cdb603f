/* Sets the library up in a new process. Without a table beside it, every wrapper only calls the real function. */
#include "watch.h"

#include <sys/auxv.h>

char library_path[PATH_MAX], watch_folder[PATH_MAX];
bool is_watching, sees_live_files, checks_order;

/* The linker defines these, as the bounds of the section in which REAL keeps its functions. */
extern struct real __start_reals[] __attribute__((visibility("hidden")));
extern struct real __stop_reals[] __attribute__((visibility("hidden")));

/* Once the library has loaded, every address is known. Only another library's start-up code can come sooner. */
void *address_of(struct real *real) {
    if (real->address) return real->address;
    /* Before glibc 2.36, dlsym gives the oldest posix_spawn, which runs files that are no programs with sh. */
    void *found = has_prefix(real->name, "posix_spawn") ? dlvsym(RTLD_NEXT, real->name, "GLIBC_2.15") : NULL;
    real->address = found ? found : dlsym(RTLD_NEXT, real->name);
    dlerror(); /* or the program would take our error for its own */
    return real->address;
}

/* A program that is built with AddressSanitizer would otherwise refuse to start behind a preloaded library. */
EXPORT const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }

static bool is_editor(const char *path) { return path && has_state("!", name_of(path), EDITS); }

/* Return the script or module that these words have Python run, or NULL. */
static const char *run_by_python(char **words) {
    if (!has_prefix(name_of(words[0]), "python")) return NULL;
    do words++;
    while (*words && **words == '-');
    return *words;
}

static void look_at_program(int count, char **words) {
    if (count < 1) return;
    sees_live_files = has_state("!", name_of(words[0]), READS_LIVE);
    const char *file = (const char *)getauxval(AT_EXECFN); /* of a script, where words[0] is its interpreter */
    if (is_editor(words[0]) || is_editor(file) || is_editor(run_by_python(words))) raise_flag("=editing");
}

/* The library finds its folder by its own path, so that LD_PRELOAD is all that a program has to inherit. */
__attribute__((constructor)) static void start(int count, char **words) {
    int saved = errno;
    for (struct real *real = __start_reals; real < __stop_reals; real++) address_of(real);
    Dl_info own;
    if (dladdr(library_path, &own) && JOIN(library_path, own.dli_fname) && JOIN(watch_folder, library_path)) {
        watch_folder[name_of(watch_folder) - watch_folder] = '\0';
        is_watching = load_table() && setting("=cards=") && setting("=senders=") && setting("=attempt=");
    }
    if (is_watching) {
        checks_order = setting("=checks_order=");
        load_roots();
        look_at_program(count, words);
        guard_own_environment();
        refuse_lone_worker();
    }
    errno = saved;
}
