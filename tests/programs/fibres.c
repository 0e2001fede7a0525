// Its own allocator switches to another fibre in the middle of each call. The fibres' stacks lie
// side by side, and two threads take turns to run them. Build with -fno-builtin.
#include <pthread.h>
#include <semaphore.h>
#include <ucontext.h>

#include "handshake.h"

enum { FIBRES = 5, STACK = 16 << 10, TURN = 3 };

static ucontext_t fibres[FIBRES], scheduler;
static _Alignas(16) char stacks[FIBRES][STACK], arena[16 << 20];
static int finished[FIBRES], running = -1, left, next;
static long rounds, frees;
static size_t used;
static sem_t turns[2], idle;

FRAME static void yield(void) {
    if (running >= 0) swapcontext(&fibres[running], &scheduler);
}

FRAME void *malloc(size_t size) {
    yield();
    require(size < sizeof arena - used);
    void *block = arena + used;
    used += (size + 15) & ~15ul;
    return block;
}

FRAME void free(void *block) {
    if (block) frees++;
}

FRAME void *calloc(size_t count, size_t size) {
    void *block = malloc(count * size);
    keep(block);
    return block;
}

FRAME void *realloc(void *old, size_t size) {
    void *block = malloc(size);
    free(old);
    keep(block);
    return block;
}

FRAME static void leak(void) { keep(malloc(128)); }
FRAME static void leak_zeroed(void) { keep(calloc(4, 16)); }
FRAME static void leak_resized(void) { keep(realloc(malloc(8), 32)); }

FRAME static void churn(void) {
    void *block = malloc(256);
    yield();
    free(block);
    keep(0);
}

// Each fibre starts at another of the four, so that different functions are pending at once.
static void fibre(int index) {
    void (*steps[])(void) = {leak, leak_zeroed, leak_resized, churn};
    for (long step = 0; step < 4 * rounds; step++) steps[(index + step) % 4]();
    finished[index] = 1;
    left--;
}

static void *schedule(void *argument) {
    for (long self = (long)argument;; sem_post(left ? &turns[!self] : &idle)) {
        while (sem_wait(&turns[self])) {}
        for (int i = 0; i < TURN; i++, running = -1) {
            running = next++ % FIBRES;
            if (!finished[running]) swapcontext(&scheduler, &fibres[running]);
        }
    }
    return 0;
}

static void prepare(int index) {
    getcontext(&fibres[index]);
    fibres[index].uc_stack = (stack_t){.ss_sp = stacks[index], .ss_size = STACK};
    fibres[index].uc_link = &scheduler;
    makecontext(&fibres[index], (void (*)(void))fibre, 1, index);
    finished[index] = 0;
}

int main(void) {
    sem_init(&idle, 0, 0);
    for (int i = 0; i < 2; i++) sem_init(&turns[i], 0, 0);
    pthread_t thread;
    for (long i = 0; i < 2; i++) pthread_create(&thread, 0, schedule, (void *)i);
    struct command c;
    for (ready(); next_command(&c); answer(FIBRES * rounds)) {
        if (!is(&c, "run")) unknown(&c);
        rounds = c.arg[0];
        for (left = 0; left < FIBRES; left++) prepare(left);
        sem_post(&turns[0]);
        while (sem_wait(&idle)) {}
    }
}
