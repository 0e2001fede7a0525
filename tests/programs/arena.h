// The inside of a stand-in for an allocator. It is inlined, so that no function calls another.
#pragma once

#include "handshake.h"

static _Alignas(16) char arena[4 << 20];
static size_t used;
static volatile long frees;

__attribute__((always_inline)) static inline void *take(size_t size) {
    void *block = arena + used;
    used += (size + 15) & ~15ul;
    return block;
}

#define TAKES(name, size, ...) FRAME void *name(__VA_ARGS__) { return take(size); }
#define GIVES(name, ...) FRAME void name(void *block, ##__VA_ARGS__) { frees += !!block; }
