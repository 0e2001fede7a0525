// Threads that never let a pointer rest: each block's only pointer moves between a global, the
// heap and a register. One further block is really lost.
//
//     juggle    starts the threads
//     signals   answers how many SIGRTMIN it has taken
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

#include "handshake.h"

enum { BALLS = 64, SLOTS = 1 << 16 };

static _Atomic(void *) near[BALLS], *far;
static atomic_long signals;

static void count_signal(int number) { signals += number == SIGRTMIN; }

FRAME static void *new_ball(void) { return memset(malloc(72), 1, 72); }

FRAME static void *lose_one(void *unused) {
    keep(calloc(1, 1000));
    return unused;
}

FRAME __attribute__((zero_call_used_regs("all"))) static void apart(void *(*step)(void *)) {
    volatile char distance[4096];
    keep(distance);
    step(0);
    keep(distance);
}

static void *juggle(void *seed) {
    void *hand = new_ball();
    for (unsigned long state = (unsigned long)seed;;) {
        state = state * 6364136223846793005 + 1;
        unsigned slot = (state >> 40) % BALLS;
        hand = atomic_exchange(state >> 63 ? &near[slot] : &far[slot * (SLOTS / BALLS)], hand);
    }
    return 0;
}

int main(void) {
    far = calloc(SLOTS, sizeof *far);
    signal(SIGRTMIN, count_signal);
    struct command c;
    pthread_t thread;
    for (ready(); next_command(&c); answer(signals)) {
        if (is(&c, "juggle")) {
            for (int i = 0; i < BALLS; i++) {
                near[i] = new_ball();
                far[i * (SLOTS / BALLS)] = new_ball();
            }
            for (long i = 1; i <= 2; i++) require(pthread_create(&thread, 0, juggle, (void *)i) == 0);
            apart(lose_one);
        } else if (!is(&c, "signals")) unknown(&c);
    }
}
