// What the programs of `cargo xtask bench field` have in common, in every language.
//
// Their arguments are SEED and VARIANT, which is `healthy` or names a fault. A program warms up,
// leaks its past at full speed, says `ready`, and then serves requests at its own pace until its
// input ends, or for 15 minutes. It answers each line of input with its truth, as a line of JSON:
//
//     requests, leaked_bytes   totals so far
//     allocations              the calls to malloc so far, if it counts them
//     site, line               a function on every stack that leaks, and the line in it
//     type, holder             the class that piles up, and the variable that holds it
//     innocent                 functions that leak nothing; if absent, all stacks without `site`
#pragma once

#include <fcntl.h>
#include <malloc.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <time.h>

#include "../handshake.h"

#define MAX_SECONDS 900

static const char *variant;
static uint64_t random_state;
static long requests, leaked_bytes;

// Members of the truth that follow the totals, each after a comma.
static const char *describe_leak(void);

static inline void read_arguments(int argc, char **argv) {
    if (argc != 3) give_up("expected the arguments ", "SEED VARIANT");
    random_state = strtoull(argv[1], 0, 10);
    variant = argv[2];
}

static inline int variant_is(const char *name) { return !strcmp(variant, name); }

// SplitMix64, with both ends included.
static inline long between(long low, long high) {
    uint64_t bits = random_state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return low + (long)((bits >> 32) * (uint64_t)(high - low + 1) >> 32);
}

static inline int one_in(long n) { return between(1, n) == 1; }

static inline double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

// By glibc's own account.
static inline long heap_bytes(void) {
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

static inline long resident_bytes(void) {
    char text[128] = "";
    int file = open("/proc/self/statm", O_RDONLY);
    require(read(file, text, sizeof text - 1) > 0);
    close(file);
    return atol(strchr(text, ' ')) * sysconf(_SC_PAGESIZE);
}

// A little work for a request to do: FNV-1a.
static inline uint64_t checksum(const void *data, size_t length) {
    uint64_t hash = 0xcbf29ce484222325;
    for (size_t i = 0; i < length; i++) hash = (hash ^ ((const uint8_t *)data)[i]) * 0x100000001b3;
    return hash;
}

static inline void *filled(size_t size) {
    void *block = malloc(size);
    require(block);
    memset(block, 'a' + requests % 26, size);
    keep(block);
    return block;
}

static inline void fast_forward(long count, void (*handle)(void)) {
    for (; count > 0; count--, requests++) handle();
}

// Says `ready`, and calls `handle` so many times a second. On a machine that cannot keep up, it
// drops what is overdue by more than a tenth of a second.
static inline void serve(double per_second, void (*handle)(void)) {
    struct pollfd input = {0, POLLIN, 0};
    struct command command;
    double start = now(), last = start, due = 0;
    for (ready(); last - start < MAX_SECONDS;) {
        if (poll(&input, 1, 2) > 0) {
            if (!next_command(&command)) return;
            char line[512];
            snprintf(line, sizeof line, "{\"requests\":%ld,\"leaked_bytes\":%ld%s}\n", requests,
                     leaked_bytes, describe_leak());
            put(1, line);
        }
        double time = now();
        due += per_second * (time - last < 0.1 ? time - last : 0.1);
        last = time;
        for (; due >= 1; due--, requests++) handle();
    }
}
