// Forks, execs and loses its main thread on command. A worker is a child that runs the same loop
// on commands that the master passes on, and answers them itself.
#define _GNU_SOURCE
#include <linux/sched.h>
#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "handshake.h"

static void *held;
static struct { pid_t pid; int commands; } workers[16];
static int worker_count;
static pthread_t main_thread;

// How the two hottest functions began before anything was attached.
static char malloc_code[96], free_code[96];

static void serve(void);

FRAME static void leak(long count, long size) {
    while (count--) keep(malloc(size));
}

FRAME static void hold(long size) { held = malloc(size); }

FRAME static void churn(long count) {
    while (count--) {
        void *block = malloc(40);
        keep(block);
        free(block);
    }
}

static int is_probed(void) {
    return memcmp(malloc_code, malloc, sizeof malloc_code) || memcmp(free_code, free, sizeof free_code);
}

// Returns its PID, which is `wanted` unless that is 0.
static pid_t start_worker(pid_t wanted) {
    int ends[2];
    require(worker_count < 16 && pipe(ends) == 0);
    struct clone_args with_pid = {.exit_signal = SIGCHLD, .set_tid = (long)&wanted, .set_tid_size = 1};
    pid_t pid = wanted ? syscall(SYS_clone3, &with_pid, sizeof with_pid) : fork();
    require(pid >= 0);
    if (pid == 0) {
        dup2(ends[0], 0);
        close(ends[1]);
        while (worker_count) close(workers[--worker_count].commands);
        serve();
    }
    close(ends[0]);
    workers[worker_count].pid = pid;
    workers[worker_count++].commands = ends[1];
    return pid;
}

static int commands_of(pid_t pid) {
    for (int i = worker_count; i--;)
        if (workers[i].pid == pid) return workers[i].commands;
    give_up("no such worker", "");
}

static void *exec(void *path) {
    execl(path, path, NULL);
    give_up("cannot run ", path);
}

static void *carry_on(void *unused) {
    pthread_join(main_thread, NULL);
    answer(0);
    serve();
    return NULL;
}

static void in_new_thread(void *(*body)(void *), const char *argument) {
    pthread_t thread;
    require(pthread_create(&thread, NULL, body, (void *)argument) == 0);
}

FRAME static void serve(void) {
    for (struct command c; next_command(&c);) {
        long result = 0;
        if (is(&c, "leak")) leak(c.arg[0], c.arg[1]);
        else if (is(&c, "hold")) hold(c.arg[0]);
        else if (is(&c, "free")) free(held);
        else if (is(&c, "churn")) churn(c.arg[0]);
        else if (is(&c, "is_probed")) result = is_probed();
        else if (is(&c, "exit")) exit(c.arg[0]);
        else if (is(&c, "exec")) exec((void *)c.text);
        else if (is(&c, "exec_in_thread")) in_new_thread(exec, c.text), pause();
        else if (is(&c, "end_main_thread")) in_new_thread(carry_on, NULL), pthread_exit(NULL);
        else if (is(&c, "fork")) result = start_worker(c.arg[0]);
        else if (is(&c, "reap")) kill(c.arg[0], SIGKILL), waitpid(c.arg[0], NULL, 0);
        else if (is(&c, "worker")) {
            put(commands_of(c.arg[0]), strchr(c.text, ' ') + 1);
            put(commands_of(c.arg[0]), "\n");
            continue;
        } else unknown(&c);
        answer(result);
    }
    exit(0);
}

int main(void) {
    main_thread = pthread_self();
    memcpy(malloc_code, malloc, sizeof malloc_code);
    memcpy(free_code, free, sizeof free_code);
    ready();
    serve();
    keep(0);
}
