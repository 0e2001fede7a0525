// A 32-bit x86 program that needs no C library: it says "ready" and waits for the end of its input.
enum { EXIT = 1, READ = 3, WRITE = 4 };

static long call(long number, long fd, const void *buffer, long size) {
    __asm__ volatile("int $0x80" : "+a"(number) : "b"(fd), "c"(buffer), "d"(size) : "memory");
    return number;
}

void _start(void) {
    char byte;
    call(WRITE, 1, "ready\n", 6);
    while (call(READ, 0, &byte, 1) > 0) {}
    call(EXIT, 0, 0, 0);
}
