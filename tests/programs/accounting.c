// Uses the malloc family in ways whose totals are known. Build with -fno-builtin, or the compiler
// rewrites the calls.
#define _GNU_SOURCE
#include <malloc.h>
#include <stdint.h>

#include "handshake.h"

static volatile size_t too_much = SIZE_MAX / 4;
static void *volatile nothing;
static void *held;

// Not a multiple of any alignment, so that rounded sizes show.
#define SIZE 1001
static char text[SIZE];

static void *aligned_by_posix(size_t size) {
    void *block;
    require(posix_memalign(&block, 64, size) == 0);
    return block;
}

#define WAYS(X)                                  \
    X(malloc, malloc(SIZE))                      \
    X(calloc, calloc(7, 143))                    \
    X(realloc, realloc(malloc(8), SIZE))         \
    X(realloc_of_null, realloc(nothing, SIZE))   \
    X(reallocarray, reallocarray(malloc(8), 7, 143)) \
    X(reallocarray_of_null, reallocarray(nothing, 7, 143)) \
    X(posix_memalign, aligned_by_posix(SIZE))    \
    X(aligned_alloc, aligned_alloc(8, SIZE))     \
    X(memalign, memalign(256, SIZE))             \
    X(valloc, valloc(SIZE))                      \
    X(pvalloc, pvalloc(SIZE))                    \
    X(strdup, strdup(text))

// musl has none.
#ifndef __GLIBC__
#define pvalloc valloc
#endif

#define DEFINE(name, call) FRAME static void with_##name(void) { for (int i = 0; i < 10; i++) keep(call); }
#define CALL(name, call) with_##name();
WAYS(DEFINE)

FRAME static void hold(long size) { held = malloc(size); }

FRAME static void resize(long size) { held = realloc(held, size); }

// Returns how often the block moved. The neighbours are in its way.
FRAME static long grow(long steps, long step) {
    long moves = 0;
    for (long i = 1; i <= steps; i++) {
        void *neighbour = malloc(i * step);
        uintptr_t before = (uintptr_t)held;
        resize(i * step);
        moves += before != (uintptr_t)held;
        free(neighbour);
    }
    return moves;
}

FRAME static void fail(void) {
    require(!malloc(too_much));
    require(!calloc(too_much, 1));
    require(!calloc(too_much, 8)); // The product overflows,
    require(!calloc(too_much + 2, 4)); // here to a small number.
    require(!memalign(64, too_much));
    // On failure the result is left alone, and here it looks like a block.
    void *result = held;
    require(posix_memalign(&result, 64, too_much) != 0);
    require(posix_memalign(&result, 3, 100) != 0);
    require(!realloc(held, too_much));
    require(!reallocarray(held, too_much, 8));
    require(!reallocarray(held, too_much + 1, 4)); // Overflows to 0, which must not free.
}

// Each value of `path` is another stack.
static void descend(long path, int levels, int leak);
FRAME static void left(long path, int levels, int leak) { descend(path, levels, leak); keep(0); }
FRAME static void right(long path, int levels, int leak) { descend(path, levels, leak); keep(1); }

static inline __attribute__((always_inline)) void descend(long path, int levels, int leak) {
    if (levels) return (path & 1 ? right : left)(path >> 1, levels - 1, leak);
    void *block = malloc(16);
    if (!leak) free(block);
}

FRAME static void many_stacks(long count, int leak) {
    for (long path = 0; path < count; path++) left(path, 16, leak);
}

FRAME static void leak(long count, long size) {
    while (count--) keep(malloc(size));
}

int main(void) {
    memset(text, 'x', SIZE - 1);
    struct command c;
    long result;
    for (ready(); result = 0, next_command(&c); answer(result)) {
        if (is(&c, "every_way")) { WAYS(CALL) }
        else if (is(&c, "leak")) leak(c.arg[0], c.arg[1]);
        else if (is(&c, "hold")) hold(c.arg[0]);
        else if (is(&c, "resize")) resize(c.arg[0]);
        else if (is(&c, "grow")) result = grow(c.arg[0], c.arg[1]);
        else if (is(&c, "free")) free(held), held = NULL;
        else if (is(&c, "fail")) fail();
        else if (is(&c, "balanced_stacks")) many_stacks(c.arg[0], 0);
        else if (is(&c, "leaking_stacks")) many_stacks(c.arg[0], 1);
        else if (is(&c, "stacks")) many_stacks(c.arg[0], c.arg[1]);
        else unknown(&c);
    }
}
