// Blocks that are lost, and blocks that are held, each kind allocated by a function of its own.
// "allocate" makes them all. The program ends without freeing any, for valgrind to judge.
#include <list>
#include <pthread.h>
#include <semaphore.h>

#include "handshake.h"

struct node {
    node *next;
    char payload[40];
};

node *sessions;
char *cursor;
std::list<void *> *shrunk;
void **old_table, **old_large_table;
static sem_t parked;

static inline __attribute__((always_inline)) node *new_list(int length) {
    node *head = nullptr;
    while (length--) {
        node *added = (node *)calloc(1, sizeof(node));
        added->next = head;
        keep(head = added);
    }
    return head;
}

extern "C" {

FRAME static void lose_list() { keep(new_list(100)); }

FRAME static void lose_cycle() {
    node *head = new_list(3);
    head->next->next->next = head;
    keep(head);
}

FRAME static void *list_item() { return memset(malloc(200), 1, 200); }

// The list's freed nodes keep their pointers, in a thread cache and in a fast bin.
FRAME static void shrink_list() {
    shrunk = new std::list<void *>;
    for (int i = 0; i < 30; i++) shrunk->push_back(list_item());
    shrunk->resize(10);
}

FRAME static void lose_with_their_array() {
    void **array = (void **)calloc(1000, sizeof(void *));
    for (int i = 10; i < 20; i++) array[i] = new_list(1);
    keep(array);
    free(array);
}

FRAME static void lose_below_the_stack_pointer() {
    node *volatile local = new_list(1);
    keep(local);
}

FRAME static void keep_in_global() { keep(sessions = new_list(4000)); }

FRAME static void keep_by_interior_pointer() { keep(cursor = (char *)calloc(1, 300) + 123); }

FRAME static void keep_in_old_table() { keep(old_table[3] = new_list(1)); }

FRAME static void keep_in_old_large_table() { keep(old_large_table[70000] = new_list(1)); }
}

// Runs `step` well below the caller's frame, and leaves no pointer behind in a register.
FRAME __attribute__((zero_call_used_regs("all"))) static void apart(void (*step)()) {
    volatile char distance[4096];
    keep(distance);
    step();
    keep(distance);
}

extern "C" FRAME void *keep_on_stack(void *) {
    node *volatile local = new_list(5);
    // This thread has an arena of its own.
    apart(shrink_list);
    apart(lose_below_the_stack_pointer);
    sem_post(&parked);
    while (local) pause();
    return nullptr;
}

static void allocate() {
    for (auto step : {keep_in_global, keep_by_interior_pointer, keep_in_old_table,
                      keep_in_old_large_table, lose_list, lose_cycle, lose_below_the_stack_pointer})
        apart(step);
    pthread_t thread;
    require(pthread_create(&thread, nullptr, keep_on_stack, nullptr) == 0);
    pthread_setname_np(thread, "parked");
    sem_wait(&parked);
    apart(lose_with_their_array);
}

int main() {
    keep(old_table = (void **)calloc(10, sizeof(void *)));
    keep(old_large_table = (void **)calloc(100000, sizeof(void *)));
    sem_init(&parked, 0, 0);
    command c;
    for (ready(); next_command(&c); answer(0)) {
        if (is(&c, "allocate")) apart(allocate);
        else unknown(&c);
    }
    _exit(0);
}
