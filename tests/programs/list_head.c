// A list that grows at its head, all the time, in a heap that takes a while to walk.
//
//     grow   starts the thread that adds to it, and answers once it has 100 blocks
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
    for (int pushed = 1; pushed < 1000000; pushed++) {
        push();
        if (pushed == 100) answer(0);
        usleep(500);
    }
    return unused;
}

int main(void) {
    for (int i = 0; i < 50000; i++) keep(malloc(24));
    struct command c;
    pthread_t thread;
    for (ready(); next_command(&c);) {
        if (!is(&c, "grow")) unknown(&c);
        require(pthread_create(&thread, 0, grow, 0) == 0);
    }
}
