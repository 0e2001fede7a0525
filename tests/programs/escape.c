// Has an allocator whose `malloc` leaves by longjmp when it is asked for nothing, so that the call
// never returns. "escape COUNT" does that, and then leaks COUNT blocks from each of two depths.
#include <setjmp.h>

#include "handshake.h"

static jmp_buf way_out;
static _Alignas(16) char arena[1 << 16];
static size_t used;
static volatile long frees;

FRAME void *own_malloc(size_t size) {
    if (!size) longjmp(way_out, 1);
    used += size;
    return arena + used - size;
}

FRAME void own_free(void *block) {
    if (block) frees++;
}

FRAME static void deeper(void) { keep(own_malloc(32)); }

FRAME static void escape_then_leak(int same_depth) {
    if (!setjmp(way_out)) keep(own_malloc(0));
    if (same_depth) keep(own_malloc(16));
    else deeper();
    keep(0);
}

int main(void) {
    struct command c;
    for (ready(); next_command(&c); answer(0)) {
        if (!is(&c, "escape")) unknown(&c);
        for (long i = 0; i < 2 * c.arg[0]; i++) escape_then_leak(i % 2);
    }
}
