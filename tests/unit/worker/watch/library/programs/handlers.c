/* Sets a handler for TERM in the way that its argument names, and waits for it. Or, with `check`, tests the calls. */
#include <assert.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static volatile int calls, sender;

static void leave(int number) { _exit(0); }
static void count(int number) { calls++; }
static void note_sender(int number, siginfo_t *info, void *context) { sender = info->si_pid; }

static void check(int number) {
    struct sigaction with_info = {.sa_sigaction = note_sender, .sa_flags = SA_SIGINFO | SA_ONSTACK}, old;
    sigaddset(&with_info.sa_mask, SIGUSR1);
    signal(number, SIG_DFL);
    assert(signal(number, count) == SIG_DFL);
    assert(sigaction(number, &with_info, &old) == 0 && old.sa_handler == count);
    assert(!(old.sa_flags & SA_SIGINFO) && old.sa_flags & SA_RESTART);
    raise(number);
    assert(sender == getpid());

    assert(sigaction(number, &old, &old) == 0 && old.sa_sigaction == note_sender);
    assert(old.sa_flags & SA_SIGINFO && old.sa_flags & SA_ONSTACK && sigismember(&old.sa_mask, SIGUSR1));
    calls = 0;
    raise(number);
    assert(calls == 1 && sigaction(number, NULL, &old) == 0 && old.sa_handler == count);

    assert(sysv_signal(number, count) == count); /* this kind works only once */
    raise(number);
    assert(calls == 2 && signal(number, SIG_IGN) == SIG_DFL);
    raise(number);
    assert(signal(number, SIG_DFL) == SIG_IGN);
}

int main(int word_count, char **words) {
    if (strcmp(words[1], "check") == 0) {
        check(SIGTERM);
        check(SIGINT);
        check(SIGUSR2);
        puts("ok");
        return 0;
    }
    if (strcmp(words[1], "signal") == 0) signal(SIGTERM, leave);
    else if (strcmp(words[1], "sysv_signal") == 0) sysv_signal(SIGTERM, leave);
    else sigaction(SIGTERM, &(struct sigaction){.sa_handler = leave}, NULL);
    dprintf(1, "%d\n", getpid());
    alarm(60); /* or it would outlive a test that fails */
    pause();
}
