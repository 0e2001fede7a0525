// A cache. "put COUNT SIZE PAUSE" replaces its first COUNT entries, PAUSE microseconds apart.
#include "handshake.h"

static void *entries[4096];

FRAME static void put_entries(long count, long size, long pause) {
    require(count <= 4096);
    for (long i = 0; i < count; i++) {
        free(entries[i]);
        entries[i] = size ? malloc(size) : NULL;
        if (pause) usleep(pause);
    }
    keep(entries);
}

int main(void) {
    struct command c;
    for (ready(); next_command(&c); answer(0)) {
        if (is(&c, "put")) put_entries(c.arg[0], c.arg[1], c.arg[2]);
        else unknown(&c);
    }
}
