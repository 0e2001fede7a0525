// A shop's back end with a leak, for `cargo xtask demo`. It serves itself a request every 2 ms
// until its stdin closes. Three things allocate, and only one of them is a bug:
//   - each request takes some memory and gives it back;
//   - the page cache is large and always replacing its entries, but bounded;
//   - a checkout with an expired coupon forgets to close its session.
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// As if each were in a file of its own.
#define SEPARATE __attribute__((noinline))

enum { CACHED_PAGES = 4000, PAGE_BYTES = 4000, HEADER_BYTES = 900, EARLIER_REQUESTS = 240000 };

struct request {
    char *headers;
    unsigned product;
    int is_checkout, coupon_expired;
};

struct session {
    unsigned product;
    char basket[316];
};

char *page_cache[CACHED_PAGES];
struct session *current_session;

static void *checked(void *block) {
    if (!block) abort();
    return block;
}

SEPARATE struct request *read_request(void) {
    struct request *request = checked(malloc(sizeof *request));
    request->product = rand() % 100000;
    request->is_checkout = rand() % 4 == 0;
    request->coupon_expired = rand() % 3 == 0;
    request->headers = checked(malloc(HEADER_BYTES));
    snprintf(request->headers, HEADER_BYTES, "GET /product/%u", request->product);
    return request;
}

SEPARATE void cache_page(unsigned product) {
    static unsigned oldest;
    char **entry = &page_cache[oldest++ % CACHED_PAGES];
    free(*entry);
    *entry = checked(malloc(PAGE_BYTES));
    memset(*entry, 'a' + product % 26, PAGE_BYTES);
}

SEPARATE struct session *open_session(unsigned product) {
    struct session *session = checked(calloc(1, sizeof *session));
    session->product = product;
    return session;
}

SEPARATE int checkout(const struct request *request) {
    current_session = open_session(request->product);
    if (request->coupon_expired) return -1; // The leak.
    free(current_session);
    return 0;
}

SEPARATE void handle_request(void) {
    struct request *request = read_request();
    if (request->is_checkout) checkout(request);
    else cache_page(request->product);
    free(request->headers);
    free(request);
}

int main(void) {
    // As if it had been up for eight minutes: the cache is full, and the leak has begun.
    for (int i = 0; i < EARLIER_REQUESTS; i++) handle_request();
    puts("ready");
    fflush(stdout);
    struct pollfd input = {.fd = 0, .events = POLLIN};
    while (poll(&input, 1, 2) == 0) handle_request();
}
