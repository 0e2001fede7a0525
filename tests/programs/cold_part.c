// Leaks from a function that the compiler splits in two, so that DWARF gives it ranges and no size.
#include "handshake.h"

static inline __attribute__((always_inline)) void *checked(size_t size) {
    void *block = malloc(size);
    if (!block) abort();
    return block;
}

FRAME static void leak(void) { keep(checked(100)); }

int main(void) {
    struct command c;
    for (ready(); next_command(&c); answer(0)) leak();
}
