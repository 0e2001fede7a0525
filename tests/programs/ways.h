// Turns WAYS, a list of ways to get and give back a block, into functions named with_NAME. Each
// gets 30 blocks and gives 20 back. Holding them all first takes an allocator off its fast path.
#pragma once

#define DEFINE_WAY(name, get, give)                    \
    FRAME static void with_##name(void) {              \
        void *blocks[30];                              \
        for (int i = 0; i < 30; i++) blocks[i] = get;  \
        for (int i = 0; i < 20; i++) {                 \
            void *p = blocks[i];                       \
            give;                                      \
        }                                              \
        keep(blocks);                                  \
    }
WAYS(DEFINE_WAY)

// Returns how many ways there are.
FRAME static long every_way(void) {
    long count = 0;
#define CALL_WAY(name, get, give) with_##name(), count++;
    WAYS(CALL_WAY)
    keep(0);
    return count;
}
