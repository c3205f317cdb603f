/* Prints how many bytes of a thread's stack each kind of call uses. */
#include <assert.h>
#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { STACK_BYTES = 256 * 1024, UNTOUCHED = 0xa5 };

static void do_nothing(void) {}
static void read_file(void) { assert(open("a.py", O_RDONLY) >= 0 && open("__pycache__/a.pyc", O_RDONLY) < 0); }
static void list(void) { assert(readdir(opendir("."))); }
static void write_file(void) { assert(creat("new", 0600) >= 0); }
static void set_cards(void) { assert(setenv("CUDA_VISIBLE_DEVICES", "0", 1) == 0); }
static void overwrite_edit(void) { assert(creat("a.py", 0600) >= 0); }
static void rename_over_edit(void) { assert(rename("new", "b.py") == 0); }
static void spawn(void) {
    pid_t child;
    assert(posix_spawnp(&child, "./go", NULL, NULL, (char *[]){"go", NULL}, environ) == 0 && wait(NULL) == child);
}

static void *call(void *function) {
    ((void (*)(void))function)();
    return NULL;
}

static size_t bytes_used(void (*function)(void)) {
    unsigned char *stack = memset(aligned_alloc(4096, STACK_BYTES), UNTOUCHED, STACK_BYTES);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, stack, STACK_BYTES);
    pthread_t thread;
    assert(pthread_create(&thread, &attributes, call, function) == 0 && pthread_join(thread, NULL) == 0);
    size_t untouched = 0;
    while (stack[untouched] == UNTOUCHED) untouched++;
    return STACK_BYTES - untouched;
}

#define MEASURE(function) printf(#function " %zu\n", bytes_used(function) - bytes_used(do_nothing))

int main(void) {
    MEASURE(read_file);
    MEASURE(list);
    MEASURE(write_file);
    MEASURE(set_cards);
    MEASURE(overwrite_edit);
    MEASURE(rename_over_edit);
    MEASURE(spawn);
}
