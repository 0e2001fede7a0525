// Leaks from a few paths, one of which has a name that would be markup if it were not escaped.
// "leak" leaves 100,000 + 20,000 + 3,000 bytes; "drip" goes on leaking in the background.
#include <pthread.h>

#include "handshake.h"

FRAME static void open_session(void) { keep(malloc(1000)); }

FRAME static void fill_cache(void) { keep(malloc(2000)); }

// The assembler takes any name in quotes.
FRAME void hostile(void) __asm__("\"<script>window.hacked=1</script>&amp;\"");
void hostile(void) { keep(malloc(3000)); }

FRAME static void serve(void) {
    for (int i = 0; i < 100; i++) open_session();
    keep(0);
}

FRAME static void churn(void) {
    void *block = malloc(500);
    keep(block);
    free(block);
}

FRAME static void *drip(void *unused) {
    for (;; usleep(20000)) keep(malloc(700));
    return unused;
}

int main(void) {
    struct command c;
    pthread_t thread;
    for (ready(); next_command(&c); answer(0)) {
        if (is(&c, "leak")) {
            serve();
            for (int i = 0; i < 10; i++) fill_cache();
            hostile();
            churn();
        } else if (is(&c, "cache")) fill_cache();
        else if (is(&c, "drip")) require(!pthread_create(&thread, NULL, drip, NULL));
        else unknown(&c);
    }
}
