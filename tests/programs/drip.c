// Preloaded into a server, it loses ten blocks a second, and has done so for some minutes.
#define _GNU_SOURCE
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <time.h>

#define SIZE 3000
#define PER_SECOND 10
#define PAST_BLOCKS 2000

static long lost_until;

__attribute__((noinline)) static void drip(void) {
    void *volatile block = malloc(SIZE);
    memset(block, 'd', SIZE);
}

int epoll_wait(int poller, struct epoll_event *events, int most, int timeout) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
    long now = time.tv_sec * PER_SECOND + time.tv_nsec / (1000000000 / PER_SECOND);
    if (!lost_until) lost_until = now - PAST_BLOCKS;
    for (; lost_until < now; lost_until++) drip();
    return epoll_pwait(poller, events, most, timeout, NULL);
}
