// In `release`, the first instruction that the kernel emulates is a call.
#include "arena.h"

TAKES(obtain, size, size_t size)
GIVES(give)

FRAME void release(void *block) {
    give(block);
    frees++;
}

int main(void) {
    struct command c;
    for (ready(); next_command(&c); answer(0)) {
        release(obtain(10));
        keep(obtain(100));
    }
}
