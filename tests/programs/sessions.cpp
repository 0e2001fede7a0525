// A service whose sessions are kept in a global map. "open N" makes N that are never closed, each with
// a name and a buffer of its own; "lose N" drops N lists of three blocks; "creep" goes on opening 200 a
// second, beside short-lived blocks of many sizes; "spike" takes 200 MB and keeps a block in a thousand.
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "handshake.h"

namespace gateway {
struct Session {
    explicit Session(long id) : user("a user with the secret number " + std::to_string(id)), buffer(700) {}
    virtual ~Session() = default;
    std::string user;
    std::vector<char> buffer;
    char state[120] = {};
};

std::map<long, std::shared_ptr<Session>> g_sessions;

FRAME void open_session() {
    long id = g_sessions.size();
    g_sessions[id] = std::make_shared<Session>(id);
}
} // namespace gateway

FRAME static void lose() {
    void **first = (void **)calloc(1, 440);
    first[20] = calloc(1, 1200), first[21] = calloc(1, 2400);
    keep(first);
}

FRAME static void creep() {
    for (long step = 0;; step++) {
        gateway::open_session();
        for (int i = 0; i < 5; i++) keep(std::string(30 + (step + i) % 60, 'x').data());
        usleep(5000);
    }
}

FRAME static void spike() {
    static void *blocks[200000];
    for (auto &block : blocks) keep(block = memset(malloc(1000), 1, 1000));
    for (long i = 0; i < 200000; i++)
        if (i % 1000 != 999) free(blocks[i]), blocks[i] = nullptr;
}

int main() {
    struct command c;
    for (ready(); next_command(&c); answer(gateway::g_sessions.size())) {
        if (is(&c, "open")) for (long i = 0; i < c.arg[0]; i++) gateway::open_session();
        else if (is(&c, "lose")) for (long i = 0; i < c.arg[0]; i++) lose();
        else if (is(&c, "creep")) std::thread(creep).detach();
        else if (is(&c, "spike")) spike();
        else unknown(&c);
    }
    _exit(0);
}
