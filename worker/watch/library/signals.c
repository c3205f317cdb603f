/* Notes a TERM or INT that comes from outside the job. Frameworks catch those and exit with 0, as if they were done.
 *
 * The library only wraps a handler that the program has set. Where there is none, the exit status tells anyway, and
 * adding one would keep the signal from ending a process that is stopped or hangs on a mount.
 */
#include "watch.h"

#include <signal.h>
#include <sys/resource.h>

enum { SENDER_SLOTS = 256, PID_DIGITS = 7 }; /* the size of the table's setting `senders` */

static struct handler {
    void (*call)(int, siginfo_t *, void *);
    bool wants_info;
    pid_t process, parent; /* the process that set it, and its parent at that time */
} handlers[NSIG];

static bool is_watched(int number) { return (number == SIGTERM || number == SIGINT) && is_watching; }

/* Return the place in the table for this sender, and set `text` to what it writes there. */
static const char *sender_slot(pid_t pid, char digits[static DECIMAL_BYTES], const char **text) {
    *text = decimal(digits, 10000000 + pid) + 1; /* with leading zeros */
    return setting("=senders=") + pid % SENDER_SLOTS * PID_DIGITS;
}

/* A sender such as `kill` has often ended by the time that its signal is handled. So each of the job's processes writes
 * its id into the table before it sends one. */
static void note_sender(int number) {
    if (!is_watched(number)) return;
    int saved = errno;
    char digits[DECIMAL_BYTES];
    const char *text, *slot = sender_slot(getpid(), digits, &text);
    change_table(slot, text, PID_DIGITS);
    raise_flag("=sent_signal");
    errno = saved;
}

/* Return whether the sender is one of the job's own processes. */
static bool is_inside(pid_t sender, struct handler *handler) {
    if (sender <= 0) return false; /* it is in another PID namespace */
    char digits[DECIMAL_BYTES];
    const char *text, *slot = sender_slot(sender, digits, &text);
    if (!memcmp(slot, text, PID_DIGITS) || getsid(sender) == getsid(0)) return true;
    if (sender == handler->process || sender == handler->parent) return true; /* as by PR_SET_PDEATHSIG */
    /* The supervisor marks itself and all of the job's processes with a limit that no other process has:
     * 2 ** 60 and a number for the attempt. See mark_of in worker/supervision/processes.py. */
    struct rlimit own, theirs;
    return getrlimit(RLIMIT_RTTIME, &own) == 0 && own.rlim_cur >> 60 == 1 &&
           prlimit(sender, RLIMIT_RTTIME, NULL, &theirs) == 0 && theirs.rlim_cur == own.rlim_cur;
}

static void note_and_handle(int number, siginfo_t *info, void *context) {
    int saved = errno;
    bool is_sent = info->si_code == SI_USER || info->si_code == SI_QUEUE || info->si_code == SI_TKILL;
    if (is_sent && !is_inside(info->si_pid, &handlers[number]))
        raise_flag(number == SIGTERM ? "=got_TERM" : "=got_INT");
    errno = saved;
    handlers[number].call(number, info, context); /* a handler that takes only the number ignores the rest */
}

EXPORT int sigaction(int number, const struct sigaction *action, struct sigaction *old) {
    if (!is_watched(number)) return REAL(sigaction)(number, action, old);
    struct handler before = handlers[number];
    struct sigaction ours;
    if (action && action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN) {
        struct handler given = {action->sa_sigaction, action->sa_flags & SA_SIGINFO, getpid(), getppid()};
        /* A call that is not wrapped, such as sigset, gives the program our handler, which it may then put back. */
        if (given.call != note_and_handle) handlers[number] = given;
        ours = *action;
        ours.sa_sigaction = note_and_handle;
        ours.sa_flags |= SA_SIGINFO;
        action = &ours;
    }
    int result = REAL(sigaction)(number, action, old);
    if (result == 0 && old && old->sa_sigaction == note_and_handle) {
        old->sa_sigaction = before.call;
        if (!before.wants_info) old->sa_flags &= ~SA_SIGINFO;
    }
    return result;
}

static sighandler_t set_handler(int number, sighandler_t handler, int flags) {
    struct sigaction action = {.sa_handler = handler, .sa_flags = flags}, old;
    return sigaction(number, &action, &old) == 0 ? old.sa_handler : SIG_ERR;
}

EXPORT sighandler_t signal(int number, sighandler_t handler) {
    return is_watched(number) ? set_handler(number, handler, SA_RESTART) : REAL(signal)(number, handler);
}
EXPORT sighandler_t __sysv_signal(int number, sighandler_t handler) {
    if (!is_watched(number)) return REAL(__sysv_signal)(number, handler);
    return set_handler(number, handler, (int)(SA_RESETHAND | SA_NODEFER));
}
SAME_AS(bsd_signal, signal);
SAME_AS(sysv_signal, __sysv_signal);

EXPORT int kill(pid_t pid, int number) {
    note_sender(number);
    return REAL(kill)(pid, number);
}
EXPORT int killpg(pid_t group, int number) {
    note_sender(number);
    return REAL(killpg)(group, number);
}
EXPORT int raise(int number) {
    note_sender(number);
    return REAL(raise)(number);
}
