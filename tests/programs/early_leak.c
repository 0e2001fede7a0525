// Leaks before and in main, prints its arguments and its user, and exits with 5.
#include "handshake.h"

__attribute__((constructor)) FRAME static void before_main(void) { keep(malloc(111)); }

int main(int count, char **arguments) {
    keep(malloc(222));
    for (int i = 1; i < count; i++) put(1, "<"), put(1, arguments[i]), put(1, ">");
    put(1, "\n");
    answer(getuid());
    return 5;
}
