// A server that forks for each of about 300 requests a second.
//
//     leak      the parent never frees its record of a client
//     healthy   it does
#include <sys/wait.h>

#include "field.h"

static long record_size;
static int leaks;

static const char *describe_leak(void) { return ",\"site\":\"accept_client\""; }

FRAME static void *accept_client(void) { return filled(record_size); }

FRAME static void answer_client(void) {
    for (int i = 0; i < 50; i++) free(filled(between(50, 250)));
}

FRAME static void handle_request(void) {
    void *client = accept_client();
    pid_t child = fork();
    require(child >= 0);
    if (!child) {
        answer_client();
        _exit(0);
    }
    int status;
    require(waitpid(child, &status, 0) == child && status == 0);
    if (leaks) leaked_bytes += record_size;
    else free(client);
}

int main(int argc, char **argv) {
    read_arguments(argc, argv);
    leaks = !variant_is("healthy");
    record_size = between(300, 700);
    long per_second = between(250, 330);
    for (; leaks && requests < 30 * per_second; requests++) {
        accept_client();
        leaked_bytes += record_size;
    }
    serve(per_second, handle_request);
}
