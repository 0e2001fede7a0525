// Leaks from inside and beneath the C library's own functions, on the main thread and on another.
#include <pthread.h>
#include <signal.h>
#include <stdio.h>

#include "handshake.h"

FRAME static void by_strdup(void) { keep(strdup("123456789")); }

FRAME static void by_asprintf(void) {
    char *text;
    require(asprintf(&text, "%d", 123456789) == 9);
}

FRAME static int compare(const void *left, const void *right) {
    keep(malloc(10));
    return *(const int *)left - *(const int *)right;
}

FRAME static void by_qsort(void) {
    int pair[] = {2, 1};
    qsort(pair, 2, sizeof *pair, compare);
}

FRAME static void handle(int signal) { keep(malloc(signal)); }

FRAME static void by_signal(void) {
    signal(SIGUSR1, handle);
    raise(SIGUSR1);
    keep(0);
}

FRAME static void *on_thread(void *unused) {
    keep(malloc(10));
    return unused;
}

int main(void) {
    struct command c;
    for (ready(); next_command(&c); answer(0)) {
        pthread_t thread;
        by_strdup();
        by_asprintf();
        by_qsort();
        by_signal();
        require(!pthread_create(&thread, 0, on_thread, 0) && !pthread_join(thread, 0));
    }
}
