// Leaks one block at the end of stacks that are hard to walk. Build with -fno-builtin.
#include <alloca.h>
#include <setjmp.h>
#include <signal.h>

#include "handshake.h"

FRAME void wrapper(void) { keep(malloc(100)); }
FRAME static void first_caller(void) { wrapper(); keep(0); }
FRAME static void second_caller(void) { wrapper(); keep(0); }

FRAME static int compare(const void *a, const void *b) { wrapper(); return 0; }

FRAME static void sort(void) {
    int pair[2] = {2, 1};
    qsort(pair, 2, sizeof pair[0], compare);
    keep(0);
}

FRAME static void handler(int number) { wrapper(); keep(0); }

FRAME static void interrupted(void) {
    signal(SIGUSR2, handler);
    raise(SIGUSR2);
    keep(0);
}

FRAME static void inner_alloca(long size) { keep(alloca(size)); wrapper(); keep(0); }
FRAME static void outer_alloca(long size) { keep(alloca(size)); inner_alloca(size); keep(0); }

// Most of the frame is never touched, so its pages are absent.
FRAME static void large_frame(void) {
    char buffer[64 << 10];
    keep(buffer);
    wrapper();
    keep(buffer);
}

FRAME static void recurse(long levels) {
    if (levels > 1) recurse(levels - 1);
    else keep(malloc(100));
    keep(0);
}

// The return address is on the next line. Returns the line of the call.
FRAME static long call_ends_line(void) {
    wrapper();
    __asm__ volatile("nop");
    return __LINE__ - 2;
}

// The return address is past the end of the function.
static jmp_buf way_back;
FRAME __attribute__((noreturn)) static void never_returns(void) { wrapper(); longjmp(way_back, 1); }
FRAME static void call_ends_function(void) { never_returns(); }
FRAME static void jump_back(void) { if (!setjmp(way_back)) call_ends_function(); }

#define INLINED static inline __attribute__((always_inline))
INLINED void inlined_inner(void) { keep(malloc(100)); }
INLINED void inlined_outer(void) { inlined_inner(); keep(0); }
FRAME static void has_inlined_calls(void) { inlined_outer(); }

// Two callers of `wrapper` without unwind data. One keeps a frame pointer. The other points it at
// what is not a frame, beside the address of a function that is not its caller.
FRAME void decoy(void) { keep(0); }
void with_frame_pointer(void), with_false_frame(void);
#define ASSEMBLE(name, code) \
    __asm__(".text\n.p2align 4\n.type " #name ", %function\n" #name ":\n" code "\n.size " #name ", .-" #name)
#if defined(__x86_64__)
ASSEMBLE(with_frame_pointer, "push %rbp; mov %rsp, %rbp; call wrapper; pop %rbp; ret");
ASSEMBLE(with_false_frame,
         "push %rbp; push %rsp; push %rsp; mov %rsp, %rbp; lea decoy+1(%rip), %rax; push %rax; push %rax;"
         "call wrapper; add $32, %rsp; pop %rbp; ret");
#elif defined(__aarch64__)
ASSEMBLE(with_frame_pointer, "stp x29, x30, [sp, -16]!; mov x29, sp; bl wrapper; ldp x29, x30, [sp], 16; ret");
ASSEMBLE(with_false_frame,
         "stp x29, x30, [sp, -16]!; mov x0, sp; stp x0, x0, [sp, -16]!; mov x29, sp; adr x0, decoy+4;"
         "stp x0, x0, [sp, -16]!; bl wrapper; add sp, sp, 32; ldp x29, x30, [sp], 16; ret");
#endif

FRAME static void größe_漏れ(void) { keep(malloc(100)); }

int main(void) {
    struct command c;
    long result;
    for (ready(); result = 0, next_command(&c); answer(result)) {
        if (is(&c, "two_callers")) first_caller(), second_caller();
        else if (is(&c, "callback")) sort();
        else if (is(&c, "signal")) interrupted();
        else if (is(&c, "alloca")) outer_alloca(c.arg[0]);
        else if (is(&c, "large_frame")) large_frame();
        else if (is(&c, "recurse")) recurse(c.arg[0]);
        else if (is(&c, "call_ends_line")) result = call_ends_line();
        else if (is(&c, "call_ends_function")) jump_back();
        else if (is(&c, "inlined")) has_inlined_calls();
        else if (is(&c, "frame_pointer")) with_frame_pointer();
        else if (is(&c, "false_frame")) with_false_frame();
        else if (is(&c, "non_ascii")) größe_漏れ();
        else unknown(&c);
    }
}
