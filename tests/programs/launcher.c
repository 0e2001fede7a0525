// Linked statically and stripped, it has no allocator to probe. "exec PATH" replaces it.
#include "handshake.h"

int main(void) {
    struct command c;
    for (ready(); next_command(&c); answer(0)) {
        if (is(&c, "exec")) require(execl(c.text, c.text, (char *)NULL) == 0);
        else unknown(&c);
    }
}
