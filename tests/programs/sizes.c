// Each "serve" leaks a buffer of 1,508 bytes, and replaces the oldest entries of a full cache.
#include "handshake.h"

#define ENTRIES 4000

static void *cache[ENTRIES];

FRAME static void queue(void) { keep(malloc(1508)); }

FRAME static void remember(int count) {
    static int oldest;
    for (; count--; oldest = (oldest + 1) % ENTRIES) {
        free(cache[oldest]);
        cache[oldest] = malloc(4000);
    }
}

int main(void) {
    remember(ENTRIES);
    struct command c;
    for (ready(); next_command(&c); answer(0)) {
        if (!is(&c, "serve")) unknown(&c);
        queue();
        remember(10);
    }
}
