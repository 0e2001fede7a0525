// Stand-ins for allocators that Debian lacks. Define GOOGLE_TCMALLOC or MIMALLOC_3, and build with
// -fno-builtin.
#include "arena.h"

#define SIZE 1088

#if defined(GOOGLE_TCMALLOC)
TAKES(TCMallocInternalMalloc, size, size_t size)
void *malloc(size_t) __attribute__((alias("TCMallocInternalMalloc")));
TAKES(reallocarray, count * size, void *block, size_t count, size_t size)
TAKES(_Znwm12__hot_cold_t, size, size_t size, char heat)
GIVES(free)
GIVES(sdallocx, size_t size, int flags)

struct sized { void *block; size_t size; };
FRAME struct sized __size_returning_new(size_t size) { return (struct sized){take(size), size}; }
FRAME struct sized tcmalloc_size_returning_operator_new_aligned(size_t size, size_t alignment) {
    return (struct sized){take(size), size};
}

#define WAYS(X) \
    X(sdallocx, malloc(SIZE), sdallocx(p, SIZE, 0)) \
    X(reallocarray, reallocarray(malloc(8), 17, 64), free(p)) \
    X(hot_cold, _Znwm12__hot_cold_t(SIZE, 1), free(p)) \
    X(sized, __size_returning_new(SIZE).block, free(p)) \
    X(older_sized, tcmalloc_size_returning_operator_new_aligned(SIZE, 16).block, free(p))

#elif defined(MIMALLOC_3)
TAKES(mi_malloc, size, size_t size)
TAKES(mi_umalloc, size, size_t size, size_t *usable)
TAKES(mi_ucalloc, count * size, size_t count, size_t size, size_t *usable)
TAKES(mi_urealloc, size, void *block, size_t size, size_t *before, size_t *after)
TAKES(mi_theap_malloc, size, void *heap, size_t size)
TAKES(mi_theap_calloc, count * size, void *heap, size_t count, size_t size)
TAKES(mi_theap_realloc, size, void *heap, void *block, size_t size)
GIVES(mi_free)
GIVES(mi_free_small)
GIVES(mi_ufree, size_t *usable)

#define WAYS(X) \
    X(umalloc, mi_umalloc(SIZE, 0), mi_ufree(p, 0)) \
    X(ucalloc, mi_ucalloc(17, 64, 0), mi_free_small(p)) \
    X(urealloc, mi_urealloc(mi_malloc(8), SIZE, 0, 0), mi_free(p)) \
    X(theap_malloc, mi_theap_malloc(0, SIZE), mi_free(p)) \
    X(theap_calloc, mi_theap_calloc(0, 17, 64), mi_free(p)) \
    X(theap_realloc, mi_theap_realloc(0, mi_malloc(8), SIZE), mi_free(p))
#endif

#include "ways.h"

int main(void) {
    struct command c;
    for (ready(); next_command(&c);) answer(every_way());
}
