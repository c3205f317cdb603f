/* Keeps new programs from starting in a job that is being stopped, unless they are part of its save.
 *
 * The supervisor decides which processes are held, and marks each with a limit that Linux no longer uses. A child
 * inherits the mark. See worker/supervision/holding.py, which has the same numbers.
 */
#include "watch.h"

#include <sys/auxv.h>
#include <sys/resource.h>

#define HELD ((1ull << 60) + 1)
#define HELD_OUTSIDE_TRAPS ((1ull << 60) + 2)
#define WAITING ((1ull << 60) + 3)

/* With these a wrapper script finishes a save after its trap has returned. None of them does a job's next step. */
static const char *const SAVING_TOOLS[] = {
    "aws",   "azcopy", "cat", "cp",     "date",  "gcloud", "gpuqueue", "gsutil",   "kill", "ln",    "mkdir", "mv",
    "pgrep", "pkill",  "ps",  "rclone", "rsync", "s5cmd",  "sbatch",   "scontrol", "scp",  "sleep", "sync",  "tar",
};

static const int *running_trap; /* bash's own variable, which is not 0 while it runs a trap */

static rlim_t own_mark(void) {
    struct rlimit limit;
    return getrlimit(RLIMIT_LOCKS, &limit) == 0 ? limit.rlim_cur : RLIM_INFINITY;
}

static void set_mark(rlim_t mark) { setrlimit(RLIMIT_LOCKS, &(struct rlimit){mark, RLIM_INFINITY}); }

static bool is_saving_tool(const char *path) {
    for (size_t i = 0; i < sizeof SAVING_TOOLS / sizeof *SAVING_TOOLS; i++) {
        if (strcmp(name_of(path), SAVING_TOOLS[i]) == 0) return true;
    }
    return false;
}

/* Free a process that is to run a command of a trap. Only bash tells when it is in one, so other shells always are. */
void free_trap_command(void) {
    if ((!running_trap || *running_trap) && own_mark() == HELD_OUTSIDE_TRAPS) set_mark(RLIM_INFINITY);
}

/* Return if this program may run. Otherwise wait for the job's end: after an error, its caller would go on. */
void wait_if_held(const char *path) {
    rlim_t mark = own_mark();
    if (mark != HELD && mark != HELD_OUTSIDE_TRAPS) return;
    if (path && is_saving_tool(path)) {
        set_mark(RLIM_INFINITY);
        return;
    }
    set_mark(WAITING);
    for (;;) pause();
}

/* A subshell forgets that it is in a trap, so this cannot be left to its exec. */
EXPORT pid_t fork(void) {
    pid_t child = REAL(fork)();
    if (child == 0) free_trap_command();
    return child;
}

/* A program is held as it loads, since `system` and `popen` start theirs by no call that can be wrapped. */
__attribute__((constructor)) static void hold_at_start(void) {
    int saved = errno;
    wait_if_held((const char *)getauxval(AT_EXECFN));
    running_trap = dlsym(RTLD_DEFAULT, "running_trap");
    dlerror(); /* or the program would take our error for its own */
    errno = saved;
}
