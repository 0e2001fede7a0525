// A master with a worker for each argument, which is the KiB that the worker leaks in a second.
// Workers step by the clock and catch up after a delay, so their rates are exact.
#include <signal.h>
#include <sys/prctl.h>
#include <time.h>

#include "handshake.h"

#define STEPS_A_SECOND 5

FRAME static void leak(size_t size) {
    void *block = malloc(size);
    require(block);
    memset(block, 1, size);
    keep(block);
}

static void work(long kibibytes) {
    struct timespec due;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (!kibibytes) _exit(sleep(300));
    clock_gettime(CLOCK_MONOTONIC, &due);
    for (long step = 0; step < 300 * STEPS_A_SECOND; step++) {
        leak(kibibytes * 1024 / STEPS_A_SECOND);
        due.tv_nsec += 1000000000 / STEPS_A_SECOND;
        due.tv_sec += due.tv_nsec / 1000000000;
        due.tv_nsec %= 1000000000;
        while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL)) {}
    }
    _exit(0);
}

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++)
        if (!fork()) work(atol(argv[i]));
    ready();
    sleep(300);
}
