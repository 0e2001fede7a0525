// A service with leaks and with things that only look like them, each in a function and a size
// class of its own. "start NAME" and "stop NAME" switch one; "once" allocates once.
// A thread steps them by the clock and catches up after a delay, so their rates are exact.
#include <pthread.h>
#include <time.h>

#include "handshake.h"

#define STEPS_A_SECOND 100
#define LENGTH(array) (long)(sizeof array / sizeof *array)

static void *must(void *block) {
    require(block);
    keep(block);
    return block;
}

// 1,000 bytes a second.
FRAME static void leak(long step) {
#ifdef REBUILT
    __asm__ volatile("nop; nop; nop");
#endif
    if (step % 10 == 0) must(malloc(100));
}

// 50 MB, full from its first step, that takes 40 s to turn over.
FRAME static void cache(long step) {
    static void *entries[12500];
    static long next;
    for (long count = step ? 3 : LENGTH(entries); count--; next++) {
        free(entries[next % LENGTH(entries)]);
        entries[next % LENGTH(entries)] = must(malloc(4000));
    }
}

// Blocks of many sizes, the leak's among them, which last until the next step.
FRAME static void requests(long step) {
    static void *in_flight[10];
    for (long i = 0; i < LENGTH(in_flight); i++) {
        free(in_flight[i]);
        in_flight[i] = must(malloc(40 + (step * 31 + i * 57) % 400));
    }
}

FRAME static void fill(long step) {
    (void)step;
    must(malloc(1500));
}

FRAME static void batches(long step) {
    static void *batch[37];
    if (step % LENGTH(batch) == 0)
        for (long i = 0; i < LENGTH(batch); i++) free(batch[i]);
    batch[step % LENGTH(batch)] = must(malloc(6000));
}

FRAME static void once(void) { must(malloc(300000)); }

// These two share a size class, and the cache's length wobbles by more than the leak adds.
FRAME static void hidden_leak(long step) {
    if (step % 10 == 0) must(malloc(2500));
}

FRAME static void wobbling_cache(long step) {
    static void *entries[32768];
    static long oldest, next;
    for (long count = step ? 5 : 30000; count--;) entries[next++ % LENGTH(entries)] = must(malloc(2500));
    if (step % 53 == 0)
        while (next - oldest > 30000) free(entries[oldest++ % LENGTH(entries)]);
}

// 100 MB from its first step, and 1,000 bytes more each second.
FRAME static void buffer(long step) {
    static void *bytes;
    if (step % 10 == 0) bytes = must(realloc(bytes, 100000000 + step * 10));
}

static void **list_head;

FRAME static void list(long step) {
    if (step % 5) return;
    void **node = must(malloc(9000));
    *node = list_head;
    list_head = node;
}

// Under load for a tenth of each 0.9 s.
FRAME static void bursts(long step) {
    if (step % 90 < 9) must(malloc(13000));
}

#define HABIT(function) {.name = #function, .step = function}

static struct habit {
    const char *name;
    void (*step)(long);
    _Atomic long steps;
    int on;
} habits[] = {
    HABIT(leak),        HABIT(cache),  HABIT(requests), HABIT(fill),           HABIT(batches),
    HABIT(hidden_leak), HABIT(buffer), HABIT(list),     HABIT(wobbling_cache), HABIT(bursts),
};
static pthread_mutex_t stepping = PTHREAD_MUTEX_INITIALIZER;

static void *run(void *unused) {
    struct timespec due;
    clock_gettime(CLOCK_MONOTONIC, &due);
    for (;;) {
        due.tv_nsec += 1000000000 / STEPS_A_SECOND;
        due.tv_sec += due.tv_nsec / 1000000000;
        due.tv_nsec %= 1000000000;
        while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL)) {}
        pthread_mutex_lock(&stepping);
        for (struct habit *it = habits; it < habits + LENGTH(habits); it++)
            if (it->on) it->step(it->steps), it->steps++;
        pthread_mutex_unlock(&stepping);
    }
    return unused;
}

static void set(const struct command *c, int on) {
    struct habit *it = habits;
    while (strcmp(it->name, c->text)) require(++it < habits + LENGTH(habits));
    pthread_mutex_lock(&stepping);
    it->on = on;
    pthread_mutex_unlock(&stepping);
    while (!it->steps) usleep(1000);
}

int main(void) {
    pthread_t thread;
    require(!pthread_create(&thread, NULL, run, NULL));
    struct command c;
    for (ready(); next_command(&c); answer(0)) {
        if (is(&c, "start")) set(&c, 1);
        else if (is(&c, "stop")) set(&c, 0);
        else if (is(&c, "once")) once();
        else unknown(&c);
    }
    pthread_mutex_lock(&stepping);
    for (void **node; (node = list_head); free(node)) list_head = *node;
}
