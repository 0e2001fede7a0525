// A list that grows at its head, all the time, in a heap that takes a while to walk.
//
//     grow   starts the thread that adds to it
#include <pthread.h>

#include "handshake.h"

void **newest;

FRAME static void push(void) {
    void **added = malloc(64);
    *added = newest;
    keep(added);
    keep(newest = added);
}

static void *grow(void *unused) {
    for (int left = 1000000; left--; usleep(500)) push();
    return unused;
}

int main(void) {
    for (int i = 0; i < 50000; i++) keep(malloc(24));
    struct command c;
    pthread_t thread;
    for (ready(); next_command(&c); answer(0)) {
        if (!is(&c, "grow")) unknown(&c);
        push();
        require(pthread_create(&thread, 0, grow, 0) == 0);
    }
}
