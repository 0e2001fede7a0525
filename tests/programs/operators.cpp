// Uses the C functions and every form of new and delete, under whichever allocator it is given.
// Build with -fno-builtin -fno-allocation-dce.
#include <malloc.h>
#include <new>
#include <sys/wait.h>

#include "handshake.h"

using std::nothrow;
constexpr size_t SIZE = 1088;
constexpr std::align_val_t ALIGN{64};
static volatile size_t too_much = size_t(1) << 60;

static void *aligned_by_posix() {
    void *block;
    require(posix_memalign(&block, 64, SIZE) == 0);
    return block;
}

// A name, how to get a block, and how to give it back.
#define WAYS(X) \
    X(malloc, malloc(SIZE), free(p)) \
    X(calloc, calloc(17, 64), free(p)) \
    X(realloc, realloc(malloc(8), SIZE), free(p)) \
    X(posix_memalign, aligned_by_posix(), free(p)) \
    X(aligned_alloc, aligned_alloc(64, SIZE), free(p)) \
    X(memalign, memalign(256, SIZE), free(p)) \
    X(valloc, valloc(SIZE), free(p)) \
    X(new, operator new(SIZE), operator delete(p)) \
    X(array, operator new[](SIZE), operator delete[](p)) \
    X(sized, operator new(SIZE), operator delete(p, SIZE)) \
    X(sized_array, operator new[](SIZE), operator delete[](p, SIZE)) \
    X(nothrow, operator new(SIZE, nothrow), operator delete(p, nothrow)) \
    X(nothrow_array, operator new[](SIZE, nothrow), operator delete[](p, nothrow)) \
    X(aligned, operator new(SIZE, ALIGN), operator delete(p, ALIGN)) \
    X(aligned_array, operator new[](SIZE, ALIGN), operator delete[](p, ALIGN)) \
    X(aligned_sized, operator new(SIZE, ALIGN), operator delete(p, SIZE, ALIGN)) \
    X(aligned_sized_array, operator new[](SIZE, ALIGN), operator delete[](p, SIZE, ALIGN)) \
    X(aligned_nothrow, operator new(SIZE, ALIGN, nothrow), operator delete(p, ALIGN, nothrow)) \
    X(aligned_nothrow_array, operator new[](SIZE, ALIGN, nothrow), operator delete[](p, ALIGN, nothrow))

#include "ways.h"

// Frees nothing, and so leaves it to the next attempt to throw.
static void on_shortage() {
    std::set_new_handler(nullptr);
}

// Returns how many failures reached it.
FRAME static long run_out_of_memory() {
    long failures = 0;
    try { keep(operator new(too_much)); } catch (const std::bad_alloc &) { failures++; }
    try { keep(operator new[](too_much)); } catch (const std::bad_alloc &) { failures++; }
    try { keep(operator new(too_much, ALIGN)); } catch (const std::bad_alloc &) { failures++; }
    std::set_new_handler(on_shortage);
    try { keep(operator new(too_much)); } catch (const std::bad_alloc &) { failures++; }
    return failures + !operator new(too_much, nothrow) + !operator new[](too_much, nothrow);
}

static long run_out_in_child() {
    if (fork() == 0) _exit(run_out_of_memory());
    int status;
    wait(&status);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

int main() {
    command c;
    long result;
    for (ready(); result = 0, next_command(&c); answer(result)) {
        if (is(&c, "every_way")) result = every_way();
        else if (is(&c, "run_out")) result = run_out_of_memory();
        else if (is(&c, "run_out_in_child")) result = run_out_in_child();
        else unknown(&c);
    }
}
