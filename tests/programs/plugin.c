// A library that leaks from a static function, which lies between two exported ones when it is
// built with -fno-toplevel-reorder.
#include "handshake.h"

#ifndef SIZE
#define SIZE 300
#endif

extern const char __ehdr_start[] __attribute__((visibility("hidden")));

FRAME void neighbour(void) { keep(0); }

FRAME static void private_leak(void) { keep(malloc(SIZE)); }

// Returns the address of `private_leak` in the file.
FRAME long plugin_leak(void) {
    private_leak();
    return (const char *)private_leak - __ehdr_start;
}
