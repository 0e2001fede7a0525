// "pairs COUNT" allocates and frees COUNT blocks, 16 frames below main, and answers with the
// nanoseconds of CPU time that took. With -DNEW it calls C++'s operators.
#include <time.h>

#include "handshake.h"

enum { SIZE = 64 };

#ifdef NEW
void *allocate(size_t size) __asm__("_Znwm");
void sized_delete(void *block, size_t size) __asm__("_ZdlPvm");
#define release(block) sized_delete(block, SIZE)
#else
#define allocate malloc
#define release free
#endif

FRAME static void depth_16(long count) {
    while (count--) {
        void *block = allocate(SIZE);
        keep(block);
        release(block);
    }
}

// Each is a function of its own, with locals: recursion would flatter an unwinder's cache.
#define CALLS(caller, callee)                      \
    FRAME static void depth_##caller(long count) { \
        char locals[16 * caller];                  \
        depth_##callee(count);                     \
        keep(locals);                              \
    }
CALLS(15, 16) CALLS(14, 15) CALLS(13, 14) CALLS(12, 13) CALLS(11, 12)
CALLS(10, 11) CALLS(9, 10) CALLS(8, 9) CALLS(7, 8) CALLS(6, 7)
CALLS(5, 6) CALLS(4, 5) CALLS(3, 4) CALLS(2, 3) CALLS(1, 2)

static long cpu_nanoseconds(void) {
    struct timespec now;
    require(clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now) == 0);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

int main(void) {
    struct command c;
    for (ready(); next_command(&c);) {
        if (!is(&c, "pairs")) unknown(&c);
        long start = cpu_nanoseconds();
        depth_1(c.arg[0]);
        answer(cpu_nanoseconds() - start);
    }
}
