// Has a large mapping with one written page, and a constant that it never reads.
#include <stdio.h>
#include <sys/mman.h>

static const char constants[1 << 20] = {[1 << 19] = 7};

int main(void) {
    char line[64];
    char *mapping = mmap(0, 64 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(mapping, 64 << 20, MADV_NOHUGEPAGE);
    mapping[32 << 20] = 42;
    setvbuf(stdout, 0, _IOLBF, 0);
    puts("ready");
    while (fgets(line, sizeof line, stdin))
        printf("%lu %lu\n", (unsigned long)mapping, (unsigned long)&constants[1 << 19]);
}
