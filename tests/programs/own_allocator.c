// Has an allocator of its own, whose functions are named PREFIX followed by malloc and free. It can
// also take all its blocks back at once, without a call to free.
#include "handshake.h"

#define PASTE(a, b) a##b
#define JOIN(a, b) PASTE(a, b)
#define OWN(name) JOIN(PREFIX, name)

static _Alignas(16) char arena[1 << 20];
static size_t used;
static volatile long frees;

FRAME void *OWN(malloc)(size_t size) {
    require(size < sizeof arena - used);
    void *block = arena + used;
    used += (size + 15) & ~15ul;
    return block;
}

FRAME void OWN(free)(void *block) {
    if (block) frees++;
}

// The same arena as a pool, where neither the size nor the block comes first.
FRAME void *pool_take(char *pool, size_t size) {
    void *block = pool + used;
    used += (size + 15) & ~15ul;
    return block;
}

FRAME void pool_give(char *pool, void *block) {
    if (block >= (void *)pool) frees++;
}

FRAME static void leak(long count, long size) {
    while (count--) keep(OWN(malloc)(size));
}

FRAME static void leak_again(long count, long size) {
    while (count--) keep(OWN(malloc)(size));
}

FRAME static void churn(long count, long size) {
    while (count--) OWN(free)(OWN(malloc)(size));
}

FRAME static void use_pool(long count, long size) {
    while (count--) {
        pool_give(arena, pool_take(arena, size));
        keep(pool_take(arena, size));
    }
}

int main(void) {
    struct command c;
    for (ready(); next_command(&c); answer(0)) {
        if (is(&c, "leak")) leak(c.arg[0], c.arg[1]);
        else if (is(&c, "leak_again")) leak_again(c.arg[0], c.arg[1]);
        else if (is(&c, "churn")) churn(c.arg[0], c.arg[1]);
        else if (is(&c, "pool")) use_pool(c.arg[0], c.arg[1]);
        else if (is(&c, "reset")) used = 0;
        else unknown(&c);
    }
}
