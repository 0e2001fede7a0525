// A service of 250,000 requests a second, with blocks of mixed sizes that live up to 20 s.
//
//     N         an error path leaks its report in one request of N
//     skip      the buffer that every request allocates is not freed in one request of 50,000
//     sizes     like 20000, but the reports differ in size
//     healthy   the error path frees its report
#include "field.h"

#define PER_SECOND 250000
#define PAST_SECONDS 300
// Entries expire from a timing wheel. Its clock is the count of requests, so that it holds as many
// on a slow machine.
#define SLOTS 2048
#define REQUESTS_PER_SLOT (PER_SECOND / 100)

struct entry {
    struct entry *next;
};

static struct entry *wheel[SLOTS];
static long expired_slots, max_life_slots, entry_gap, next_entry, error_gap, next_error;
static long request_size, report_size, allocations;
static int skips_free, leaks_report;

static const char *describe_leak(void) {
    static char text[128];
    snprintf(text, sizeof text, ",\"allocations\":%ld,\"site\":\"%s\"", allocations,
             skips_free ? "read_request" : "report_error");
    return text;
}

static void *allocate(size_t size) {
    allocations++;
    return filled(size);
}

static void lose(void *block) { leaked_bytes += malloc_usable_size(block); }

FRAME static char *read_request(void) {
    char *request = allocate(request_size);
    keep(request);
    return request;
}

FRAME static void send_reply(const char *request) {
    char *reply = allocate(between(32, 700));
    uint64_t tag = checksum(request, 48);
    memcpy(reply, &tag, sizeof tag);
    keep(reply);
    free(reply);
}

FRAME static void cache_entry(void) {
    struct entry *entry = allocate(between(32, 2048));
    struct entry **slot = &wheel[(expired_slots + between(0, max_life_slots)) % SLOTS];
    entry->next = *slot;
    *slot = entry;
}

static void expire_entries(void) {
    for (; expired_slots < requests / REQUESTS_PER_SLOT; expired_slots++)
        for (struct entry **slot = &wheel[expired_slots % SLOTS], *entry; (entry = *slot);) {
            *slot = entry->next;
            free(entry);
        }
}

FRAME static void report_error(void) {
    char *report = allocate(report_size ? report_size : between(1100, 2000));
    keep(checksum(report, 64));
    leaks_report ? lose(report) : free(report);
}

FRAME static void handle_request(void) {
    char *request = read_request();
    expire_entries();
    for (; next_entry <= requests; next_entry += between(1, 2 * entry_gap)) cache_entry();
    int failed = next_error <= requests;
    if (failed) {
        next_error += between(1, 2 * error_gap);
        report_error();
    }
    send_reply(request);
    failed && skips_free ? lose(request) : free(request);
}

int main(int argc, char **argv) {
    read_arguments(argc, argv);
    skips_free = variant_is("skip");
    leaks_report = !skips_free && !variant_is("healthy");
    error_gap = variant_is("sizes") ? 20000 : leaks_report ? atol(variant) : 50000;
    require(error_gap >= 100);
    request_size = between(700, 1300);
    report_size = between(900, 1400);
    if (variant_is("sizes")) report_size = 0;
    entry_gap = between(55, 85);
    max_life_slots = between(1500, 2000);
    // Leaves out most of the requests that would have left nothing behind.
    for (; requests < PAST_SECONDS * PER_SECOND; requests += 100) handle_request();
    serve(PER_SECOND, handle_request);
}
