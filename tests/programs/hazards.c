// Does what return probes are known to kill. Each command but "confine" leaks 10 blocks of 100 bytes.
#define _GNU_SOURCE
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <ucontext.h>

#include "handshake.h"

#define STACK_SIZE (128 << 10)

FRAME static void leak_one(void) {
    void *block = malloc(50);
    keep(block);
    free(block);
    keep(malloc(100));
}

static ucontext_t scheduler, coroutines[2];
static char coroutine_stacks[2][STACK_SIZE];
static int running;

static void yield(void) { swapcontext(&coroutines[running], &scheduler); }

// A pool whose allocating function waits for memory by switching to another coroutine.
static char arena[1 << 16];
static size_t used;
static volatile long given;

FRAME void *waiting_take(size_t size) {
    yield();
    used += size;
    return arena + used - size;
}

FRAME void waiting_give(void *block) {
    if (block) given++;
}

// Two callers, so that a return to the wrong one shows.
FRAME static void first_coroutine(void) {
    for (;;) {
        leak_one();
        keep(waiting_take(16));
        require(running == 0);
    }
}

FRAME static void second_coroutine(void) {
    for (;;) {
        leak_one();
        keep(waiting_take(16));
        require(running == 1);
    }
}

static void run_coroutines(void) {
    for (int i = 0; i < 2; i++) {
        getcontext(&coroutines[i]);
        coroutines[i].uc_stack = (stack_t){.ss_sp = coroutine_stacks[i], .ss_size = STACK_SIZE};
        makecontext(&coroutines[i], i ? second_coroutine : first_coroutine, 0);
    }
    for (int turn = 0; turn < 10; turn++) swapcontext(&scheduler, &coroutines[running = turn % 2]);
}

static atomic_int signals_handled, storm_over;

static void map_and_unmap(void) {
    munmap(mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096);
}

static void on_storm(int number) { map_and_unmap(), signals_handled++; }
static void on_request(int number) { leak_one(); keep(0); }

// The signal stack lies above the thread's own. To the kernel, a call made on it looks as if the
// calls that the signal interrupted had been abandoned.
static void *thread_in_storm(void *signal_stack) {
    require(sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = STACK_SIZE}, NULL) == 0);
    for (int i = 0; i < 10; i++) raise(SIGUSR2);
    for (signals_handled = 1; !storm_over;) {
        map_and_unmap();
        void *block = malloc(1 << 20);
        keep(block);
        free(block);
    }
    return NULL;
}

static void run_signal_storm(int signals) {
    char signal_stack[STACK_SIZE];
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_storm, .sa_flags = SA_ONSTACK}, NULL);
    sigaction(SIGUSR2, &(struct sigaction){.sa_handler = on_request, .sa_flags = SA_ONSTACK}, NULL);
    pthread_t thread;
    require(pthread_create(&thread, NULL, thread_in_storm, signal_stack) == 0);
    for (; signals_handled < signals; usleep(100))
        if (signals_handled) pthread_kill(thread, SIGUSR1);
    storm_over = 1;
    pthread_join(thread, NULL);
}

// Any other system call is fatal, such as the one by which newer kernels end a return probe.
static void confine(void) {
#define ALLOW(name) \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##name, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        ALLOW(read), ALLOW(write), ALLOW(brk), ALLOW(getrandom), ALLOW(exit_group),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    struct sock_fprog filter = {sizeof rules / sizeof rules[0], rules};
    require(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    require(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
}

int main(void) {
    struct command c;
    for (ready(); next_command(&c); answer(0)) {
        if (is(&c, "coroutines")) run_coroutines();
        else if (is(&c, "signal_storm")) run_signal_storm(c.arg[0]);
        else if (is(&c, "confine")) confine();
        else if (is(&c, "leak")) for (int i = 0; i < 10; i++) leak_one();
        else unknown(&c);
    }
}
