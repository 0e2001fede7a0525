// Maps whatever file it is told to as code, and leaks from its own code and from a JIT's.
#include <fcntl.h>
#include <sys/mman.h>

#include "handshake.h"

extern const char __start_copied[], __stop_copied[];

FRAME static void leak(void) { keep(malloc(100)); }

// Refers to no address, so a copy runs anywhere.
__attribute__((section("copied"), optimize("no-omit-frame-pointer", "no-stack-protector")))
FRAME static void call(void (*function)(void)) {
    function();
    keep(0);
}

static void map(const char *path) {
    int fd = open(path, O_RDONLY);
    require(mmap(0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fd, 0) != MAP_FAILED);
    close(fd);
}

static char *compile(void) {
    size_t size = __stop_copied - __start_copied;
    char *code = mmap(0, size, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(code != MAP_FAILED);
    memcpy(code, call, size);
    __builtin___clear_cache(code, code + size);
    return code;
}

int main(void) {
    char *jit = 0;
    struct command c;
    for (ready(); next_command(&c); answer((long)jit)) {
        if (is(&c, "map")) map(c.text);
        else if (is(&c, "leak")) leak();
        else if (is(&c, "compile")) jit = compile();
        else if (is(&c, "leak_from_jit")) ((typeof(&call))jit)(leak);
        else unknown(&c);
    }
}
