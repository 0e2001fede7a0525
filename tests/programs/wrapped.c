// Allocates through wrappers, as Redis does, with a stand-in for jemalloc built in. With INLINED
// they have its code in them, as after link-time optimisation. PREFIX begins their names.
#include "arena.h"

#define PASTE(a, b) a##b
#define JOIN(a, b) PASTE(a, b)
#define OWN(name) JOIN(PREFIX, name)
#define SIZE 1088

TAKES(je_malloc_default, size, size_t size)
#define FAST_PATH(size) ((size) > 4096 ? je_malloc_default(size) : take(size))
FRAME void *je_malloc(size_t size) { return FAST_PATH(size); }
GIVES(je_free)

#ifdef INLINED
#define je_malloc FAST_PATH
#define je_free(block) frees++
#endif

static size_t total;
FRAME size_t zmalloc_used_memory(void) { return total; }

FRAME void *OWN(malloc)(size_t size) {
    void *block = je_malloc(size);
    total += size;
    return block;
}

// The compiler splits the test for null from the rest, and inlines it into most callers.
FRAME static void free_part(void *block) {
    je_free(block);
    total--;
}

FRAME void OWN(free)(void *block) {
    if (block) free_part(block);
}

#define WAYS(X) \
    X(whole, OWN(malloc)(SIZE), OWN(free)(p)) \
    X(part, OWN(malloc)(SIZE), free_part(p))
#include "ways.h"

int main(void) {
    struct command c;
    for (ready(); next_command(&c);) answer(every_way());
}
