// "serve COUNT SIZE PAUSE" runs COUNT requests, PAUSE microseconds apart, each on a thread of its own.
// A request leaks one block and frees three, which stay in the thread's cache until it exits.
#include <pthread.h>

#include "handshake.h"

FRAME static void leak(long size) { keep(malloc(size)); }

static void *request(void *size) {
    void *scratch[3];
    for (int i = 0; i < 3; i++) scratch[i] = malloc((long)size);
    keep(scratch);
    leak((long)size);
    for (int i = 0; i < 3; i++) free(scratch[i]);
    return NULL;
}

int main(void) {
    struct command c;
    for (ready(); next_command(&c); answer(0)) {
        if (!is(&c, "serve")) unknown(&c);
        for (pthread_t thread; c.arg[0]--; usleep(c.arg[2])) {
            require(!pthread_create(&thread, NULL, request, (void *)c.arg[1]));
            require(!pthread_join(thread, NULL));
        }
    }
}
