/* Threads read, list and write files and start programs, all at once, while a timer's handler reads too. */
#include <assert.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

enum { THREADS = 8, TURNS = 100, TURNS_PER_CHILD = 25 };

static void read_frozen(int unused) {
    int saved = errno, fd = open("conf/a.yaml", O_RDONLY | O_CLOEXEC);
    char text[9] = "";
    assert(read(fd, text, 8) == 3 && strcmp(text, "old") == 0);
    close(fd);
    errno = saved;
}

static void list_frozen(void) {
    DIR *folder = opendir("conf");
    int count = 0;
    while (readdir(folder)) count++;
    assert(count == 3 && closedir(folder) == 0);
}

static void start_child(int shares_memory) {
    /* AddressSanitizer tidies the stack only after vfork has returned, so no handler may run just then. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    pid_t child = shares_memory ? vfork() : fork();
    if (child == 0) {
        read_frozen(0);
        execl("./go", "go", NULL);
        _exit(1);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    int status;
    assert(waitpid(child, &status, 0) == child && status == 0);
}

static void *work(void *number) {
    for (int turn = 0; turn < TURNS; turn++) {
        read_frozen(0);
        list_frozen();
        char name[32];
        sprintf(name, "%ld-%d", (long)number, turn);
        assert(close(creat(name, 0600)) == 0);
        if (turn % TURNS_PER_CHILD == 0) start_child((long)number % 2);
    }
    return NULL;
}

int main(void) {
    signal(SIGALRM, read_frozen);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 2000}, {0, 2000}}, NULL);
    pthread_t threads[THREADS];
    for (long i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, work, (void *)i);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
}
