// Leaks copies of a string of a given length, which mimalloc makes without calling its own malloc.
#include <mimalloc.h>

#include "handshake.h"

static char text[1 << 18];

FRAME static void whole(void) { keep(mi_strdup(text)); }
FRAME static void half(long length) { keep(mi_strndup(text, length / 2)); }
FRAME static void in_heap(void) { keep(mi_heap_strdup(mi_heap_get_default(), text)); }

int main(void) {
    struct command c;
    for (ready(); next_command(&c); answer(0)) {
        if (!is(&c, "copy")) unknown(&c);
        memset(text, 'x', c.arg[0]);
        text[c.arg[0]] = 0;
        whole();
        half(c.arg[0]);
        in_heap();
        mi_free(mi_strdup(text));
        keep(mi_strdup(0));
    }
}
