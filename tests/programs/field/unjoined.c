// Starts about ten short threads a second. `leaked_bytes` is the resident part of their stacks.
//
//     leak      they are never joined
//     healthy   they are
#include <alloca.h>
#include <pthread.h>
#include <semaphore.h>

#include "field.h"

static long frame_size, bytes_per_thread;
static int leaks;
static sem_t sent;

static const char *describe_leak(void) { return ",\"site\":\"start_notifier\""; }

static void *notify(void *unused) {
    char *message = alloca(frame_size);
    memset(message, 'm', frame_size);
    keep(message);
    sem_post(&sent);
    return unused;
}

FRAME static void start_notifier(void) {
    pthread_t thread;
    require(!pthread_create(&thread, 0, notify, 0));
    sem_wait(&sent);
    if (leaks) leaked_bytes += bytes_per_thread;
    else pthread_join(thread, 0);
}

FRAME static void handle_request(void) {
    for (int i = 0; i < 100; i++) free(filled(between(16, 600)));
    start_notifier();
}

int main(int argc, char **argv) {
    read_arguments(argc, argv);
    leaks = !variant_is("healthy");
    frame_size = between(32 << 10, 96 << 10);
    long per_second = between(8, 14), past = 60 * per_second;
    sem_init(&sent, 0, 0);
    fast_forward(1, handle_request);
    long before = resident_bytes();
    fast_forward(past, handle_request);
    bytes_per_thread = (resident_bytes() - before) / past;
    leaked_bytes = leaks * past * bytes_per_thread;
    serve(per_second, handle_request);
}
