// A client that starts TLS handshakes with OpenSSL, in memory. Link with -lssl -lcrypto.
//
//     leak      of each request's connections, the health check's is never freed
//     healthy   all are
#include <openssl/ssl.h>

#include "field.h"

static SSL_CTX *context;
static long fetches, bytes_per_connection;
static int leaks;

static const char *describe_leak(void) { return ",\"site\":\"check_upstream\""; }

FRAME static SSL *send_hello(void) {
    SSL *connection = SSL_new(context);
    require(connection);
    SSL_set_bio(connection, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    SSL_set_tlsext_host_name(connection, "upstream.test");
    require(SSL_get_error(connection, SSL_connect(connection)) == SSL_ERROR_WANT_READ);
    return connection;
}

FRAME static void fetch_page(void) { SSL_free(send_hello()); }

FRAME static void check_upstream(void) {
    SSL *connection = send_hello();
    if (leaks) leaked_bytes += bytes_per_connection;
    else SSL_free(connection);
}

FRAME static void handle_request(void) {
    for (long i = 0; i < fetches; i++) fetch_page();
    check_upstream();
}

int main(int argc, char **argv) {
    read_arguments(argc, argv);
    leaks = !variant_is("healthy");
    long per_second = between(10, 20), past = 30 * per_second;
    context = SSL_CTX_new(TLS_client_method());
    // The first connection also fills the library's own caches.
    fetch_page();
    fetches = 1;
    long before = heap_bytes();
    fast_forward(past, handle_request);
    bytes_per_connection = (heap_bytes() - before) / past;
    leaked_bytes = leaks * past * bytes_per_connection;
    fetches = between(3, 6);
    serve(per_second, handle_request);
}
