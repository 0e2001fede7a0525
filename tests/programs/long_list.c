// One singly linked list of glibc's 48-byte chunks, held by a global.
//
//     link N     allocates N nodes, and links them in the order of allocation
//     shuffle N  the same in random order, so that each step along the list misses the CPU's caches
#include <sys/mman.h>

#include "handshake.h"

struct node {
    struct node *next;
    long payload[4];
};

struct node *list;

static void build(long count, int shuffled) {
    // Unmapped afterwards, so that only the list points to the nodes.
    size_t length = count * sizeof(struct node *);
    struct node **nodes = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(nodes != MAP_FAILED);
    for (long i = 0; i < count; i++) {
        long place = shuffled ? random() % (i + 1) : i;
        nodes[i] = nodes[place];
        require(nodes[place] = calloc(1, sizeof(struct node)));
    }
    while (count--) {
        nodes[count]->next = list;
        list = nodes[count];
    }
    require(!munmap(nodes, length));
}

int main(void) {
    struct command c;
    for (ready(); next_command(&c); answer(0))
        if (is(&c, "link")) build(c.arg[0], 0);
        else if (is(&c, "shuffle")) build(c.arg[0], 1);
        else unknown(&c);
}
