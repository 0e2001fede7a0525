// Sessions live about a second, beside 20,000 short calls a second.
//
//     leak      about one session in ten is never freed
//     healthy   all are
#include "field.h"

#define PER_SECOND 400
#define PAST_SECONDS 30

static void *sessions[2 * PER_SECOND];
static long open_sessions, session_size, leak_gap;

static const char *describe_leak(void) { return ",\"site\":\"open_session\""; }

FRAME static void *open_session(void) { return filled(session_size); }

FRAME static void parse_fields(void) {
    for (int i = 0; i < 50; i++) free(filled(between(16, 200)));
}

FRAME static void handle_request(void) {
    void **oldest = &sessions[requests % open_sessions];
    parse_fields();
    if (*oldest && leak_gap && one_in(leak_gap)) leaked_bytes += session_size;
    else free(*oldest);
    *oldest = open_session();
}

int main(int argc, char **argv) {
    read_arguments(argc, argv);
    session_size = between(10000, 20000);
    open_sessions = between(PER_SECOND * 3 / 4, PER_SECOND * 3 / 2);
    leak_gap = variant_is("healthy") ? 0 : between(8, 12);
    fast_forward(PAST_SECONDS * PER_SECOND, handle_request);
    serve(PER_SECOND, handle_request);
}
