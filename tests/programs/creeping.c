// A service whose memory does one thing, named by its argument, that no traced site shows plainly.
// It steps by the clock and catches up after a delay, so its rates are exact.
#define _GNU_SOURCE
#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>

#include "handshake.h"

#define STEPS_A_SECOND 100

static void *filled(void *block, size_t size) {
    require(block && block != MAP_FAILED);
    memset(block, 1, size);
    keep(block);
    return block;
}

// 50,000 short calls a second, which is more than the default budget can trace.
FRAME static void busy(long step) {
    for (int i = 0; i < 500; i++) free(filled(malloc(24 + (step + i) % 64), 1));
}

// Sessions last a second, and one in ten is dropped without its free: 640 KiB a second.
FRAME static void sessions(long step) {
    static void *open[400];
    busy(step);
    for (long next = 4 * step; next < 4 * step + 4; next++) {
        if (rand() % 10) free(open[next % 400]);
        open[next % 400] = filled(malloc(16384), 16384);
    }
}

// 1,280 KiB a second, in memfds that are unmapped and never closed.
FRAME static void memfds(long step) {
    if (step % 10) return;
    int fd = memfd_create("frame", 0);
    require(fd >= 0 && !ftruncate(fd, 128 << 10));
    munmap(filled(mmap(NULL, 128 << 10, PROT_WRITE, MAP_SHARED, fd, 0), 128 << 10), 128 << 10);
}

// A log in one buffer, which has just doubled: 400 KiB a second.
FRAME static void buffer(long step) {
    static char *log;
    if (!log) log = malloc(256 << 20);
    filled(log + step * 4096, 4096);
}

static void *job(void *unused) {
    char scratch[60000];
    filled(scratch, sizeof scratch);
    return unused;
}

// Ten threads a second end and are never joined. Each keeps a stack of 8 MiB, mostly untouched.
FRAME static void threads(long step) {
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 8 << 20);
    if (step % 10 == 0) require(!pthread_create(&thread, &attributes, job, NULL));
}

// A process for each request.
FRAME static void forks(long step) {
    if (step == 0) filled(malloc(4 << 20), 4 << 20);
    if (step % 4) return;
    pid_t child = fork();
    if (!child) _exit(usleep(5000));
    waitpid(child, NULL, 0);
}

FRAME static void *innocent(void) { return filled(malloc(900), 900); }
FRAME static void culprit(void) { filled(malloc(900), 900); }

// The leak always takes the block that has just been freed, so its neighbour takes all fresh memory.
FRAME static void neighbours(long step) {
    (void)step;
    for (int i = 0; i < 10; i++) {
        free(innocent());
        culprit();
    }
}

// In its second second it takes 100 MB, and then frees all but one block in a thousand.
FRAME static void spike(long step) {
    static void *blocks[100000];
    for (long i = 0; step == 100 && i < 100000; i++) blocks[i] = filled(malloc(1000), 1000);
    for (long i = 0; step == 100 && i < 100000; i++)
        if (i % 1000 != 999) free(blocks[i]);
}

FRAME static void idle(long step) { (void)step; }

#define MODE(function) {#function, function}

int main(int argc, char **argv) {
    struct {
        const char *name;
        void (*step)(long);
    } modes[] = {MODE(busy),  MODE(sessions),   MODE(memfds), MODE(buffer), MODE(threads),
                 MODE(forks), MODE(neighbours), MODE(spike),  MODE(idle)},
      *mode = modes;
    require(argc == 2);
    while (strcmp(mode->name, argv[1])) require(++mode < modes + sizeof modes / sizeof *modes);
    struct timespec due;
    clock_gettime(CLOCK_MONOTONIC, &due);
    for (long step = 0; step < 300 * STEPS_A_SECOND; step++) {
        mode->step(step);
        if (step == 0) ready();
        due.tv_nsec += 1000000000 / STEPS_A_SECOND;
        due.tv_sec += due.tv_nsec / 1000000000;
        due.tv_nsec %= 1000000000;
        while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL)) {}
    }
}
