// Maps a scratch buffer for each of about 20 requests a second.
//
//     leak      about one in four is never unmapped
//     healthy   all are
#include <sys/mman.h>

#include "field.h"

static long buffer_size;
static int leaks;

static const char *describe_leak(void) { return ",\"site\":\"map_scratch\""; }

FRAME static char *map_scratch(void) {
    char *buffer = mmap(0, buffer_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(buffer != MAP_FAILED);
    return memset(buffer, 's', buffer_size);
}

FRAME static void handle_request(void) {
    free(filled(between(16, 600)));
    char *buffer = map_scratch();
    if (leaks && requests % 4 == 0) leaked_bytes += buffer_size;
    else munmap(buffer, buffer_size);
}

int main(int argc, char **argv) {
    read_arguments(argc, argv);
    leaks = !variant_is("healthy");
    buffer_size = between(16, 48) * sysconf(_SC_PAGESIZE);
    fast_forward(200, handle_request);
    serve(between(15, 25), handle_request);
}
