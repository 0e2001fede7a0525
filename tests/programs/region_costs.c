// Each command repeats one thing COUNT times, and answers with the nanoseconds of CPU time it took.
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>

#include "handshake.h"

static long page;

static long cpu_nanoseconds(void) {
    struct timespec now;
    require(clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now) == 0);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static char *map(long pages) {
    char *at = mmap(NULL, pages * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(at != MAP_FAILED);
    return at;
}

// The cheapest system call there is. For root it returns 0 like munmap, which is the dearer case.
FRAME static void call(long count) {
    while (count--) syscall(SYS_getuid);
}

FRAME static void cycle(long count) {
    while (count--) munmap(map(1), page);
}

FRAME static void touch(long count) {
    volatile char *at = map(count);
    madvise((void *)at, count * page, MADV_NOHUGEPAGE);
    while (count--) at[count * page] = 1;
}

int main(void) {
    page = sysconf(_SC_PAGESIZE);
    struct command c;
    for (ready(); next_command(&c);) {
        long start = cpu_nanoseconds();
        if (is(&c, "call")) call(c.arg[0]);
        else if (is(&c, "cycle")) cycle(c.arg[0]);
        else if (is(&c, "touch")) touch(c.arg[0]);
        else unknown(&c);
        answer(cpu_nanoseconds() - start);
    }
}
