/* A user's own preloaded library. It wraps open as they all do, and leads the name `alias` to a.yaml. */
#include <dlfcn.h>
#include <string.h>

int open(const char *path, int flags, int mode) {
    int (*next)(const char *, int, int) = dlsym(RTLD_NEXT, "open");
    return next(strcmp(path, "alias") ? path : "a.yaml", flags, mode);
}

/* This runs before the start-up code of a library that is preloaded ahead of this one. */
__attribute__((constructor)) static void start(void) { open("none", 0, 0); }
