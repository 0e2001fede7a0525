// Makes the kernel allocate on its behalf, and lets go again.
#include <linux/bpf.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>

#include "handshake.h"

static int descriptors[1000], count;

static void own(int descriptor) {
    require(descriptor >= 0 && count < 1000);
    descriptors[count++] = descriptor;
}

// What is written to a pipe stays in whole pages.
static void fill_pipe(long pages) {
    static char page[4096];
    int ends[2];
    require(pipe(ends) == 0);
    own(ends[0]), own(ends[1]);
    while (pages--) require(write(ends[1], page, sizeof page) == sizeof page);
}

static int percpu_map(void) {
    union bpf_attr map = {.map_type = BPF_MAP_TYPE_PERCPU_ARRAY, .key_size = 4, .value_size = 512, .max_entries = 1};
    return syscall(SYS_bpf, BPF_MAP_CREATE, &map, sizeof map);
}

int main(void) {
    struct command c;
    for (ready(); next_command(&c); answer(0)) {
        if (is(&c, "eventfds")) while (c.arg[0]--) own(eventfd(0, 0));
        else if (is(&c, "bpf_maps")) while (c.arg[0]--) own(percpu_map());
        else if (is(&c, "pipe")) fill_pipe(c.arg[0]);
        else if (is(&c, "close")) while (count) close(descriptors[--count]);
        else unknown(&c);
    }
}
