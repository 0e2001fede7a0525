// What tracing does to the rest of the host. "crowd COUNT" adds sleeping processes that map libc.
// "forks" forks every 10 ms until there is more input, and answers with the longest fork in
// microseconds; "p99" then answers with the 99th percentile.
#include <poll.h>
#include <sys/wait.h>
#include <time.h>

#include "handshake.h"

enum { MOST_FORKS = 100000 };

static long took[MOST_FORKS], forks;

static long microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static int ascending(const void *a, const void *b) { return *(const long *)a - *(const long *)b; }

static void time_forks(void) {
    forks = 0;
    do {
        long start = microseconds();
        pid_t child = fork();
        if (child == 0) _exit(0);
        took[forks++] = microseconds() - start;
        require(child > 0 && waitpid(child, NULL, 0) == child);
    } while (forks < MOST_FORKS && poll(&(struct pollfd){.events = POLLIN}, 1, 10) == 0);
    qsort(took, forks, sizeof *took, ascending);
}

int main(void) {
    struct command c;
    for (ready(); next_command(&c);) {
        if (is(&c, "crowd")) {
            for (long i = 0; i < c.arg[0]; i++)
                if (fork() == 0)
                    for (;;) pause();
            answer(0);
        } else if (is(&c, "forks")) {
            time_forks();
            answer(took[forks - 1]);
        } else if (is(&c, "p99")) {
            answer(took[forks * 99 / 100]);
        } else {
            unknown(&c);
        }
    }
}
