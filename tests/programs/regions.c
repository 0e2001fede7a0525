// Maps, moves, touches and gives back memory on request. Addresses are in bytes and lengths in
// pages; a command that makes a mapping answers with its address.
#define _GNU_SOURCE
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "handshake.h"

#define RW (PROT_READ | PROT_WRITE)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)

static long page;

// Each of these is a site of its own.
#define SITE(name, call) \
    FRAME static long name(char *at, long length, long *more) { \
        (void)at, (void)length, (void)more; \
        long result = (long)(call); \
        keep(result); \
        return result; \
    }

static int file_of(long length) {
    int fd = open("/tmp", O_TMPFILE | O_RDWR, 0600);
    static char block[4096] = {1};
    for (; length > 0; length -= sizeof block) require(write(fd, block, sizeof block) > 0);
    return fd;
}

static inline long write_each(char *at, long length, long step) {
    for (long offset = 0; offset < length; offset += step) ((volatile char *)at)[offset] = 1;
    return 0;
}

static inline long read_each(char *at, long length, long step) {
    long sum = 0;
    for (long offset = 0; offset < length; offset += step) sum += ((volatile char *)at)[offset];
    return sum;
}

static inline long read_zeros(char *at, long length) {
    int fd = open("/dev/zero", O_RDONLY);
    require(read(fd, at, length) == length);
    return close(fd);
}

// Keeps one block of 1,000 bytes in each 1,000.
static inline long thin_out(long length) {
    void **last = NULL;
    for (long taken = 0; taken < length; taken += 1008) {
        void **block = malloc(1000);
        *block = last;
        last = block;
    }
    for (long count = 0; last; count++) {
        void **before = *last;
        if (count % 1000) free(last);
        last = before;
    }
    return 0;
}

// The child shares every page until this process ends.
static long share(void) {
    int ends[2];
    char byte;
    require(!pipe(ends));
    if (fork()) return 0;
    close(ends[1]);
    _exit(read(ends[0], &byte, 1));
}

SITE(map, mmap(NULL, length, RW, ANONYMOUS, -1, 0))
SITE(map_raw, syscall(SYS_mmap, NULL, length, RW, ANONYMOUS, -1, 0))
SITE(map_badly, mmap(NULL, length, RW, MAP_PRIVATE, -1, 0))
SITE(map_file, mmap(NULL, length, RW, MAP_PRIVATE, file_of(length), 0))
SITE(reserve, mmap(NULL, length, PROT_NONE, ANONYMOUS, -1, 0))
SITE(overlay, mmap(at, length, RW, ANONYMOUS | MAP_FIXED, -1, 0))
SITE(commit, mprotect(at, length, RW))
SITE(unmap, munmap(at, length))
// Takes the new length and, to force a move, the new address.
SITE(remap, mremap(at, length, more[0] * page, MREMAP_MAYMOVE | (more[1] ? MREMAP_FIXED : 0), more[1]))
SITE(move_break, sbrk(length))
SITE(touch, write_each(at, length, more[0] ? more[0] * page : page))
SITE(retouch, write_each(at, length, page))
SITE(look, read_each(at, length, more[0] ? more[0] * page : page))
SITE(receive, read_zeros(at, length))
SITE(discard, madvise(at, length, MADV_DONTNEED))
SITE(allow_huge, prctl(PR_SET_THP_DISABLE, 0, 0, 0, 0) | madvise(at, length, MADV_HUGEPAGE))
SITE(fragment, thin_out(length))
SITE(fork_child, share())

#define NAMED(site) {#site, site}

static const struct {
    const char *name;
    long (*run)(char *, long, long *);
} sites[] = {
    NAMED(map),     NAMED(map_raw), NAMED(map_badly), NAMED(map_file),   NAMED(reserve),  NAMED(overlay),
    NAMED(commit),  NAMED(unmap),   NAMED(remap),     NAMED(move_break), NAMED(touch),    NAMED(retouch),
    NAMED(look),    NAMED(receive), NAMED(discard),   NAMED(allow_huge), NAMED(fragment), NAMED(fork_child),
};

// A command is "NAME ADDRESS PAGES [MORE..]".
int main(void) {
    page = sysconf(_SC_PAGESIZE);
    require(!prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0));
    // The sites' own frames are to fault no page in.
    write_each(__builtin_alloca(16384), 16384, 1024);
    struct command c;
    for (ready(); next_command(&c);) {
        size_t index = 0;
        while (!is(&c, sites[index].name))
            if (++index == sizeof sites / sizeof *sites) unknown(&c);
        answer(sites[index].run((char *)c.arg[0], c.arg[1] * page, c.arg + 2));
    }
}
