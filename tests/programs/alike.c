// Sites whose stacks have the same names, or differ only far out.
#include "handshake.h"

FRAME static void two_lines(void) {
    keep(malloc(100));
    keep(malloc(200));
}

#define CALLS(name, callee) FRAME static void name(void) { callee(); keep(0); }
FRAME static void inner(void) { keep(malloc(300)); }
CALLS(first_shared_layer, inner)
CALLS(second_shared_layer, first_shared_layer)
CALLS(third_shared_layer, second_shared_layer)

int main(void) {
    struct command c;
    for (ready(); next_command(&c); answer(0)) {
        two_lines();
        third_shared_layer();
        third_shared_layer();
    }
}
