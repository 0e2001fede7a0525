// Five seconds after `ready`, allocates 1 GiB in small blocks and frees them again. Its truth has
// `live_bytes`, and `leaked_bytes` is 0.
//
//     leak      about each 1,000th block stays, so the allocator cannot give the rest back
//     healthy   none stays
#include "field.h"

#define PER_SECOND 100
#define TOTAL_BYTES (1L << 30)

struct record {
    struct record *next;
};

static struct record *index_entries;
static long record_size, index_gap, live_bytes;

static const char *describe_leak(void) {
    static char text[128];
    snprintf(text, sizeof text, ",\"site\":\"load_records\",\"live_bytes\":%ld", live_bytes);
    return text;
}

FRAME static struct record *load_records(void) {
    struct record *first = 0, **end = &first;
    for (long i = 0; i < TOTAL_BYTES / record_size; i++) {
        *end = filled(record_size);
        end = &(*end)->next;
    }
    *end = 0;
    return first;
}

FRAME static void build_index(void) {
    long number = 0;
    for (struct record *record = load_records(), *next; record; record = next) {
        next = record->next;
        // With the last one, since glibc gives back whatever is free at the end of its heap.
        if (index_gap && (++number % index_gap == 0 || !next)) {
            record->next = index_entries;
            index_entries = record;
            live_bytes += record_size;
        } else {
            free(record);
        }
    }
    keep(index_entries);
}

FRAME static void handle_request(void) {
    free(filled(between(16, 200)));
    if (requests == 5 * PER_SECOND) build_index();
}

int main(int argc, char **argv) {
    read_arguments(argc, argv);
    record_size = between(800, 1300);
    index_gap = variant_is("healthy") ? 0 : between(900, 1100);
    // Fills the thread's cache now: blocks that entered it later would pin the end of the heap.
    for (int size = 16; size <= 208; size += 8) free(filled(size));
    serve(PER_SECOND, handle_request);
}
