// A busy service. Each request allocates one block of 24 to 279 bytes, which lives for microseconds
// (`scratch`), for up to 50 ms (`reply`) or for up to 4 s (`session`). One request in 1,000 leaks.
//
//     serve THREADS RATE WORK   starts; RATE is requests a second in all, 0 for flat out, and WORK
//                               the rounds of arithmetic in a request
//     rate RATE                 changes the rate; -1 for none
//     leak WHERE SIZE           1 from `leak`, 2 from `session`; by default 1 and 96
//     cache COUNT               before `serve`: fills a FIFO cache that 1 request in 100 renews
//     spike COUNT               leaks COUNT blocks of 96 bytes at once, from `spike`
//     requests, leaked          answer with the requests served and the bytes leaked
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <time.h>

#include "handshake.h"

enum { MOST_THREADS = 64, WHEEL = 4096, BATCH = 32, SPIKE_SIZE = 96, CACHE_SIZE = 400 };
enum { NOWHERE, OWN_SITE, SHARED_SITE };

struct block {
    struct block *next;
};

static struct worker {
    // The blocks to free in each millisecond.
    struct block *wheel[WHEEL];
    long now;
    uint64_t random;
    atomic_long requests, leaked;
} workers[MOST_THREADS];

static long threads, work;
static atomic_long rate, where = OWN_SITE, leak_size = 96;
static void **cache;
static long cache_count, cache_next;

static long nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static uint64_t draw(struct worker *w, uint64_t below) {
    w->random = w->random * 6364136223846793005u + 1442695040888963407u;
    return (w->random >> 32) * below >> 32;
}

#define SITE(name)                          \
    FRAME static void *name(size_t size) {  \
        struct block *block = malloc(size); \
        block->next = NULL;                 \
        return block;                       \
    }
SITE(scratch) SITE(reply) SITE(session) SITE(leak) SITE(spike) SITE(cached)

static void free_after(struct worker *w, struct block *block, long milliseconds) {
    struct block **due = &w->wheel[(w->now + milliseconds) % WHEEL];
    block->next = *due;
    *due = block;
}

// A few blocks at a time, so that requests never wait long for it.
static void expire(struct worker *w, long now) {
    for (int freed = 0; freed < BATCH / 4 && w->now < now;) {
        struct block **due = &w->wheel[w->now % WHEEL], *block = *due;
        if (block) {
            *due = block->next;
            free(block);
            freed++;
        } else {
            w->now++;
        }
    }
}

FRAME static void request(struct worker *w) {
    for (long round = 0; round < work; round++) keep(draw(w, 2));
    uint64_t kind = draw(w, 1000), size = 24 + draw(w, 256);
    long leaks = kind == 0 ? where : NOWHERE;
    if (leaks) w->leaked += leak_size;
    if (leaks == OWN_SITE) {
        keep(leak(leak_size));
    } else if (kind < 30) {
        void *block = session(leaks ? leak_size : size);
        if (!leaks) free_after(w, block, 100 + draw(w, 3900));
    } else if (kind < 40 && cache_count && w == workers) {
        void **oldest = &cache[cache_next++ % cache_count];
        free(*oldest);
        *oldest = cached(CACHE_SIZE);
    } else if (kind < 150) {
        free_after(w, reply(size), 1 + draw(w, 50));
    } else {
        free(scratch(size));
    }
}

// A paced worker that falls behind catches up, as it would with a queue of clients.
FRAME static void *serve(void *argument) {
    struct worker *w = argument;
    long due = nanoseconds();
    for (w->now = due / 1000000;;) {
        long now = nanoseconds(), wanted = rate;
        expire(w, now / 1000000);
        if (wanted <= 0) due = now;
        if (wanted < 0 || due > now) {
            nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
            continue;
        }
        for (int i = 0; i < BATCH; i++) request(w);
        w->requests += BATCH;
        if (wanted > 0) due += BATCH * threads * 1000000000 / wanted;
    }
    return NULL;
}

static void start(void) {
    require(threads > 0 && threads <= MOST_THREADS);
    for (long i = 0; i < threads; i++) {
        pthread_t thread;
        workers[i].random = nanoseconds() * (2 * i + 1);
        require(pthread_create(&thread, NULL, serve, &workers[i]) == 0);
    }
}

int main(void) {
    struct command c;
    for (ready(); next_command(&c);) {
        long total = 0;
        if (is(&c, "serve")) {
            threads = c.arg[0];
            rate = c.arg[1];
            work = c.arg[2];
            start();
        } else if (is(&c, "rate")) {
            rate = c.arg[0];
        } else if (is(&c, "leak")) {
            where = c.arg[0];
            leak_size = c.arg[1];
        } else if (is(&c, "cache")) {
            cache = calloc(c.arg[0], sizeof *cache);
            while (cache_count < c.arg[0]) cache[cache_count++] = cached(CACHE_SIZE);
        } else if (is(&c, "spike")) {
            for (long i = 0; i < c.arg[0]; i++) keep(spike(SPIKE_SIZE));
        } else if (is(&c, "requests")) {
            for (long i = 0; i < threads; i++) total += workers[i].requests;
        } else if (is(&c, "leaked")) {
            for (long i = 0; i < threads; i++) total += workers[i].leaked;
        } else {
            unknown(&c);
        }
        answer(total);
    }
    _exit(0);
}
