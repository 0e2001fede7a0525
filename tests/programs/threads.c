// Allocates from many threads at once.
#include <pthread.h>
#include <stdatomic.h>

#include "handshake.h"

#define MOST_THREADS 32
#define SLOTS 64

static pthread_t threads[MOST_THREADS];
static long thread_count, rounds, spread;
static _Atomic(void *) slots[SLOTS];
static atomic_int stopping;

static void start(long count, void *(*body)(void *)) {
    for (thread_count = 0; thread_count < count; thread_count++)
        require(pthread_create(&threads[thread_count], NULL, body, (void *)thread_count) == 0);
}

static void join(void) {
    while (thread_count) pthread_join(threads[--thread_count], NULL);
    for (int i = 0; i < SLOTS; i++) free(atomic_exchange(&slots[i], NULL));
}

// Leaves a block in a slot and frees what was there, which is mostly another thread's. The realloc
// gives up an address that another thread may be handed before it returns.
FRAME static void balance(unsigned long round, unsigned long shape) {
    void *block = malloc(24 + shape % 5 * 16);
    keep(block);
    block = realloc(block, 200 + shape % 7 * 100);
    free(atomic_exchange(&slots[round * 7 % SLOTS], block));
}

FRAME static void nest(long levels, unsigned long round) {
    if (levels) nest(levels - 1, round);
    else balance(round, round);
    keep(0);
}

FRAME static void *balancing_thread(void *index) {
    for (long round = 0; round < rounds; round++) nest(spread * (long)index, round + (long)index);
    return NULL;
}

// Of one size: sizes are read one after another, so their sum would be of no single moment.
FRAME static void *churning_thread(void *index) {
    for (unsigned long round = (long)index; !stopping; round++) balance(round, 0);
    return NULL;
}

FRAME static void *leaking_thread(void *index) {
    for (long round = 0; round < rounds; round++) keep(malloc(16));
    return NULL;
}

// THREADS, ROUNDS, and whether each thread has a stack of its own depth.
static void run(const struct command *c, void *(*body)(void *)) {
    rounds = c->arg[1];
    spread = c->arg[2];
    start(c->arg[0], body);
    join();
}

int main(void) {
    struct command c;
    for (ready(); next_command(&c); answer(0)) {
        if (is(&c, "leak")) run(&c, leaking_thread);
        else if (is(&c, "balance")) run(&c, balancing_thread);
        else if (is(&c, "churn")) stopping = 0, start(c.arg[0], churning_thread);
        else if (is(&c, "stop")) stopping = 1, join();
        else unknown(&c);
    }
}
