// Fills a heap in the ways that an allocator's walker must understand, with whichever allocator it
// is linked or preloaded with, and keeps its own account of what is live.
#define _GNU_SOURCE
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "handshake.h"

// Each allocator's statistics, where it is the one in use.
extern int mallctl(const char *, void *, size_t *, void *, size_t) __attribute__((weak));
extern void dallocx(void *, int) __attribute__((weak));
extern int MallocExtension_GetNumericProperty(const char *, size_t *) __attribute__((weak));

#ifndef MAX_BLOCKS
#define MAX_BLOCKS (1 << 20)
#endif

enum { THREADS = 8, CHURNED_PER_THREAD = 4000 };

// Outside the heap, so that the heap holds only what the commands put there.
static void **blocks;
static long block_count;
// Real programs have many globals that point into the heap, around the allocator's own.
static void *volatile recent[20000];
static atomic_long live_bytes, turns;

static uint64_t next_random(uint64_t *state) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return *state >> 33;
}

// Small sizes are the most common, as in real programs.
static size_t random_size(uint64_t *state, size_t max) {
    size_t limit = 16;
    while (limit < max && next_random(state) % 8 < 5) limit *= 2;
    return 1 + next_random(state) % limit;
}

static void *counted(void *block, size_t size) {
    require(block);
    memset(block, 0x5a, size);
    live_bytes += malloc_usable_size(block);
    return block;
}

static void release(void **block) {
    if (*block) live_bytes -= malloc_usable_size(*block);
    free(*block);
    *block = NULL;
}

static void *add(void *block, size_t size) {
    require(block_count < MAX_BLOCKS);
    return blocks[block_count++] = counted(block, size);
}

// Returns the blocks' usable size.
static long plant(long count, size_t size) {
    void *last = NULL;
    while (count--) last = add(malloc(size), size);
    return malloc_usable_size(last);
}

static void *mix(void *count) {
    static uint64_t state = 1;
    for (long i = 0; i < (long)count; i++) {
        size_t size = random_size(&state, 1 << 18);
        void *block;
        if (i % 100 == 0) require(!posix_memalign(&block, 64 << i / 100 % 7, size));
        else if (i % 100 == 1) block = realloc(malloc(2 * size), size);
        else if (i % 100 == 2) block = realloc(malloc(size / 2 + 1), size);
        else block = malloc(size);
        recent[i % (sizeof recent / sizeof *recent)] = add(block, size);
    }
    return NULL;
}

// Frees one block in `step`.
static void *thin(void *step) {
    for (long i = 0; i < block_count; i += (long)step) release(&blocks[i]);
    return NULL;
}

// Leaves its freed blocks in its cache, and stays.
static void *thin_and_stay(void *step) {
    plant(1, 1);
    thin(step);
    turns++;
    for (;;) pause();
    return NULL;
}

// Frees every block into a cache of jemalloc's that belongs to no thread.
static void free_into_own_cache(void) {
    unsigned cache;
    size_t length = sizeof cache;
    require(!mallctl("tcache.create", &cache, &length, NULL, 0));
    while (block_count) {
        live_bytes -= malloc_usable_size(blocks[--block_count]);
        dallocx(blocks[block_count], (cache + 2) << 8);
    }
}

static void *churn(void *seed) {
    uint64_t state = (uintptr_t)seed;
    void *mine[CHURNED_PER_THREAD] = {0};
    for (long turn = 0;; turn++) {
        void **slot = &mine[turn < CHURNED_PER_THREAD ? turn : (long)(next_random(&state) % CHURNED_PER_THREAD)];
        size_t size = random_size(&state, 4096);
        release(slot);
        *slot = counted(malloc(size), size);
        if (turn == 4 * CHURNED_PER_THREAD) turns++;
    }
    return NULL;
}

static pthread_t start(void *(*run)(void *), long argument) {
    pthread_t thread;
    require(!pthread_create(&thread, NULL, run, (void *)argument));
    return thread;
}

static void wait_for(long count) {
    while (turns < count) usleep(1000);
    turns = 0;
}

// What the allocator itself calls allocated, or -1 if it does not say.
static long statistic(void) {
    size_t bytes, length = sizeof bytes;
    if (mallctl) {
        uint64_t epoch = 1;
        mallctl("thread.tcache.flush", NULL, NULL, NULL, 0);
        require(!mallctl("epoch", NULL, NULL, &epoch, sizeof epoch));
        if (!mallctl("stats.allocated", &bytes, &length, NULL, 0)) return bytes;
    } else if (MallocExtension_GetNumericProperty) {
        require(MallocExtension_GetNumericProperty("generic.current_allocated_bytes", &bytes));
        return bytes;
    }
    return -1;
}

int main(void) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    blocks = mmap(NULL, MAX_BLOCKS * sizeof *blocks, PROT_READ | PROT_WRITE, flags, -1, 0);
    require(blocks != MAP_FAILED);
    struct command c;
    long result;
    for (ready(); result = 0, next_command(&c); answer(result)) {
        if (is(&c, "plant")) result = plant(c.arg[0], c.arg[1]);
        else if (is(&c, "mix")) mix((void *)c.arg[0]);
        else if (is(&c, "mix-in-ended-thread")) pthread_join(start(mix, c.arg[0]), NULL);
        else if (is(&c, "thin")) thin((void *)c.arg[0]);
        else if (is(&c, "thin-in-thread")) start(thin_and_stay, c.arg[0]), wait_for(1);
        else if (is(&c, "free-into-own-cache")) free_into_own_cache();
        else if (is(&c, "churn")) {
            for (long seed = 1; seed <= THREADS; seed++) start(churn, seed);
            wait_for(THREADS);
        } else if (is(&c, "live")) result = live_bytes;
        else if (is(&c, "last")) result = (long)blocks[block_count - 1];
        else if (is(&c, "statistic")) result = statistic();
        else if (is(&c, "dump")) {
            struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
            require(!setrlimit(RLIMIT_CORE, &limit));
            abort();
        } else unknown(&c);
    }
}
