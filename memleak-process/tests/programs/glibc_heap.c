// Fills glibc's heaps in every way that it has, and keeps its own account of the blocks.
//
//     fill THREADS   each thread allocates blocks of many sizes, frees half, and stays
//     churn THREADS  each thread keeps replacing its blocks
//     plant N SIZE   leaks N blocks; answers their usable size
//     aligned        leaks two mapped chunks from memalign; answers their usable sizes
//     fastbin N      frees every other one of 2N small blocks, in random order
//     fence          maps a page just above the break, so that brk fails from now on
//     account        answers the number and usable bytes of its blocks, then mallinfo's bytes in use
#define _GNU_SOURCE
#include <malloc.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

enum { BLOCKS = 4000 };
static long count, bytes;
static sem_t done;

static void *account(void *block) {
    __sync_fetch_and_add(&count, 1);
    __sync_fetch_and_add(&bytes, malloc_usable_size(block));
    return block;
}

static void *take(size_t size) { return account(memset(malloc(size), 1, size)); }

static void give(void *block) {
    __sync_fetch_and_sub(&count, 1);
    __sync_fetch_and_sub(&bytes, malloc_usable_size(block));
    free(block);
}

static size_t any_size(unsigned *seed) {
    int kind = rand_r(seed) % 1000;
    return 1 + rand_r(seed) % (kind < 600 ? 120 : kind < 950 ? 1000 : kind < 999 ? 3000 : 60000);
}

static void *work(void *churn) {
    void *blocks[BLOCKS];
    unsigned seed = (unsigned long)blocks >> 12;
    for (int i = 0; i < BLOCKS; i++) blocks[i] = take(any_size(&seed));
    take(300000);
    for (int i = 0; !churn && i < BLOCKS; i++)
        if (rand_r(&seed) % 2) give(blocks[i]);
    sem_post(&done);
    while (churn) {
        int i = rand_r(&seed) % BLOCKS;
        give(blocks[i]);
        blocks[i] = take(any_size(&seed));
    }
    for (;;) pause();
}

static void scatter_fastbin(long n) {
    void **blocks = mmap(0, n * 8, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    unsigned seed = 1;
    for (long i = 0; i < n; i++) {
        long other = rand_r(&seed) % (i + 1);
        blocks[i] = blocks[other];
        blocks[other] = take(40);
        take(40);
    }
    for (long i = 0; i < n; i++) give(blocks[i]);
    munmap(blocks, n * 8);
}

int main(void) {
    char line[100], name[100];
    sem_init(&done, 0, 0);
    give(take(1));
    write(1, "ready\n", 6);
    for (long n, size, length; (length = read(0, line, sizeof line - 1)) > 0;) {
        long answer[3] = {0};
        line[length] = 0;
        sscanf(line, "%s %ld %ld", name, &n, &size);
        if (!strcmp(name, "fill") || !strcmp(name, "churn")) {
            for (pthread_t thread; n--; sem_wait(&done))
                pthread_create(&thread, 0, work, (void *)(long)(name[0] == 'c'));
        } else if (!strcmp(name, "plant")) {
            while (n--) answer[0] = malloc_usable_size(take(size));
        } else if (!strcmp(name, "aligned")) {
            answer[0] = malloc_usable_size(account(memalign(64, 1 << 20)));
            answer[1] = malloc_usable_size(account(memalign(1 << 16, 2 << 20)));
        } else if (!strcmp(name, "fastbin")) {
            scatter_fastbin(n);
        } else if (!strcmp(name, "fence")) {
            mmap(sbrk(0) + 4096, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
        } else {
            answer[0] = count, answer[1] = bytes;
            struct mallinfo info = mallinfo();
            answer[2] = (long)info.uordblks + info.hblkhd;
        }
        write(1, line, sprintf(line, "%ld %ld %ld\n", answer[0], answer[1], answer[2]));
    }
    _exit(0);
}
