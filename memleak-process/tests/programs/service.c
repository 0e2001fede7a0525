// A program with known groups, mappings and holders. Each command answers with three numbers.
#define _GNU_SOURCE
#include <malloc.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define APART __attribute__((noinline))

struct node {
    struct node *next;
    void *parts[2];
};

// Each has a cache line's worth of zeros after it, so that a stripped build tells them apart.
struct {
    struct node *first;
    char padding[120];
} kept, growing;
struct server {
    struct node *queue;
    char rest[1000];
} *server;
static long answer[3];
static sem_t started;

static struct node *push(struct node *next, size_t size) {
    struct node *node = calloc(1, size);
    node->next = next;
    return node;
}

// `count` objects of 200 bytes in a list, each with two parts of 104 bytes.
APART static struct node *objects(long count) {
    struct node *list = 0;
    while (count--) {
        list = push(list, 200);
        for (int i = 0; i < 2; i++) list->parts[i] = calloc(1, 104);
    }
    return list;
}

APART static void lose(long count) {
    struct node *volatile last = push(0, 312);
    last->next = push(push(last, 312), 312);
    while (count--) {
        struct node *volatile object = push(0, 264);
        for (int i = 0; i < 2; i++) object->parts[i] = calloc(1, 136);
    }
}

APART static void on_event(void) { __asm__ volatile(""); }

APART static void typed(long count) {
    while (count--) {
        strcpy(calloc(1, 72), "GET /index.html HTTP/1.1");
        *(void **)calloc(1, 72) = on_event;
        *(volatile long *)calloc(1, 72) = count;
    }
    answer[0] = (long)on_event;
}

// Every other block is freed, so glibc can give none of them back.
APART static void fragment(long count) {
    while (count--) {
        kept.first = push(kept.first, 3000);
        kept.first->parts[0] = memset(malloc(3000), 1, 3000);
    }
    for (struct node *node = kept.first; node; node = node->next) free(node->parts[0]);
}

static void *touch_stack(void *stay) {
    struct node *volatile local = stay ? push(push(0, 408), 408) : 0;
    char frame[100000];
    memset(frame, 1, sizeof frame);
    sem_post(&started);
    while (local) pause();
    return 0;
}

static void *grow(void *list) {
    for (struct node **first = list;; usleep(100)) *first = push(*first, 1000);
}

static pthread_t start(void *(*function)(void *), void *argument) {
    pthread_t thread;
    pthread_create(&thread, 0, function, argument);
    if (function == touch_stack) sem_wait(&started);
    return thread;
}

static void *map(long bytes, int flags, int file) {
    char *start = mmap(0, bytes, PROT_READ | PROT_WRITE, flags, file, 0);
    return memset(start, 1, bytes);
}

APART static void obey(const char *name, long n) {
    if (!strcmp(name, "keep")) {
        kept.first = objects(n);
        answer[0] = (long)&kept, answer[1] = (long)kept.first;
    } else if (!strcmp(name, "lose")) {
        lose(n);
    } else if (!strcmp(name, "typed")) {
        typed(n);
    } else if (!strcmp(name, "fragment")) {
        fragment(n);
    } else if (!strcmp(name, "threads")) {
        pthread_setname_np(start(touch_stack, &n), "parked");
        pthread_t joined = start(touch_stack, 0);
        while (n--) start(touch_stack, 0);
        pthread_join(joined, 0);
    } else if (!strcmp(name, "map")) {
        map(n, MAP_PRIVATE | MAP_ANONYMOUS, -1);
        map(n, MAP_SHARED | MAP_ANONYMOUS, -1);
        for (int i = 0; i < 3; i++) {
            int file = syscall(SYS_memfd_create, i ? "frame-7" : "frame-12", 0);
            ftruncate(file, n);
            munmap(map(n, MAP_SHARED, file), i ? n : 0);
        }
    } else if (!strcmp(name, "reserve")) {
        kept.first = calloc(1, n);
        madvise((void *)((long)kept.first & -4096), n, MADV_NOHUGEPAGE);
    } else if (!strcmp(name, "grow")) {
        server = calloc(1, sizeof *server);
        for (int i = 0; i < n; i++) growing.first = push(growing.first, 1000);
        for (int i = 0; i < n; i++) server->queue = push(server->queue, 1000);
        start(grow, &growing.first), start(grow, &server->queue);
        answer[0] = (long)&growing, answer[1] = (long)&server;
    } else if (!strcmp(name, "pool")) {
        // An allocator of its own: a global has its first block, which points to the second.
        struct node *pool = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        kept.first = &pool[1], pool[1].next = &pool[2];
        answer[0] = (long)&kept, answer[1] = ~(long)&pool[1];
    }
}

// Overwrites what `obey` has left on the stack and in the registers that calls may change.
APART static void scrub(void) {
    char frame[16384];
    memset(frame, 0, sizeof frame);
    __asm__ volatile("" : : "r"(frame) : "memory");
}

int main(void) {
    char line[100], name[100];
    sem_init(&started, 0, 0);
    free(malloc(1));
    write(1, "ready\n", 6);
    for (long n, length; (length = read(0, line, sizeof line - 1)) > 0;) {
        line[length] = 0;
        sscanf(line, "%s %ld", name, &n);
        obey(name, n);
        length = sprintf(line, "%lu %lu %lu\n", answer[0], answer[1], answer[2]);
        memset(answer, 0, sizeof answer);
        scrub();
        write(1, line, length);
    }
    _exit(0);
}
