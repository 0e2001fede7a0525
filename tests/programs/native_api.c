// Calls an allocator by its own names. Define one of JEMALLOC (as the prefix, which may be empty),
// MIMALLOC and TCMALLOC. Build with -fno-builtin.
#include "handshake.h"

#define SIZE 1088

#if defined(JEMALLOC)
#define PASTE(a, b) a##b
#define JOIN(a, b) PASTE(a, b)
#define JE(name) JOIN(JEMALLOC, name)
void *JE(malloc)(size_t), *JE(calloc)(size_t, size_t), *JE(realloc)(void *, size_t), JE(free)(void *);
void *JE(mallocx)(size_t, int), *JE(rallocx)(void *, size_t, int);
void JE(dallocx)(void *, int), JE(sdallocx)(void *, size_t, int);
enum { ZERO = 0x40 };
#define WAYS(X) \
    X(malloc, JE(malloc)(SIZE), JE(free)(p)) \
    X(calloc, JE(calloc)(17, 64), JE(free)(p)) \
    X(realloc, JE(realloc)(JE(malloc)(8), SIZE), JE(free)(p)) \
    X(mallocx, JE(mallocx)(SIZE, 0), JE(dallocx)(p, 0)) \
    X(sdallocx, JE(mallocx)(SIZE, ZERO), JE(sdallocx)(p, SIZE, 0)) \
    X(rallocx, JE(rallocx)(JE(mallocx)(8, 0), SIZE, 0), JE(sdallocx)(p, SIZE, 0))

#elif defined(MIMALLOC)
#include <mimalloc.h>
#define WAYS(X) \
    X(malloc, mi_malloc(SIZE), mi_free(p)) \
    X(zalloc, mi_zalloc(SIZE), mi_free_size(p, SIZE)) \
    X(calloc, mi_calloc(17, 64), mi_free(p)) \
    X(mallocn, mi_mallocn(17, 64), mi_free(p)) \
    X(realloc, mi_realloc(mi_malloc(8), SIZE), mi_free(p)) \
    X(aligned, mi_malloc_aligned(SIZE, 256), mi_free_aligned(p, 256)) \
    X(zalloc_aligned, mi_zalloc_aligned(SIZE, 256), mi_free(p)) \
    X(realloc_aligned, mi_realloc_aligned(mi_malloc(8), SIZE, 256), mi_free(p)) \
    X(new, mi_new(SIZE), mi_free(p))

#elif defined(TCMALLOC)
void *tc_malloc(size_t), *tc_calloc(size_t, size_t), *tc_realloc(void *, size_t), tc_free(void *);
void *tc_memalign(size_t, size_t), *tc_new(size_t), tc_delete(void *), tc_free_sized(void *, size_t);
#define WAYS(X) \
    X(malloc, tc_malloc(SIZE), tc_free(p)) \
    X(calloc, tc_calloc(17, 64), tc_free_sized(p, SIZE)) \
    X(realloc, tc_realloc(tc_malloc(8), SIZE), tc_free(p)) \
    X(memalign, tc_memalign(256, SIZE), tc_free(p)) \
    X(new, tc_new(SIZE), tc_delete(p))
#endif

#include "ways.h"

int main(void) {
    struct command c;
    for (ready(); next_command(&c);) answer(every_way());
}
