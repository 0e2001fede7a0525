// The simplest target. Both commands take COUNT and SIZE.
#include "handshake.h"

FRAME static void leak(long count, long size) {
    while (count--) keep(malloc(size));
}

FRAME static void churn(long count, long size) {
    while (count--) {
        void *block = malloc(size);
        keep(block);
        free(block);
    }
}

int main(void) {
    struct command c;
    for (ready(); next_command(&c); answer(0)) {
        if (is(&c, "leak")) leak(c.arg[0], c.arg[1]);
        else if (is(&c, "churn")) churn(c.arg[0], c.arg[1]);
        else unknown(&c);
    }
}
