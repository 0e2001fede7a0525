// A C++ service whose sessions pile up in a map.
//
//     open N   adds N sessions, each with a string and a shared buffer; answers its global's address
//     drop N   loses N requests, each of which its child points back to
//     queue N  adds N numbers to a std::list
#include <list>
#include <map>
#include <memory>
#include <string>

#include "handshake.h"

namespace gateway {

struct Buffer {
    char bytes[300] = {};
};

struct Session {
    virtual ~Session() = default;
    std::string peer = std::string(90, 'p');
    std::shared_ptr<Buffer> buffer = std::make_shared<Buffer>();
    char rest[160] = {};
};

struct Request {
    struct Child {
        Request *parent;
        char rest[128];
    };
    explicit Request(Child *child) : child(child) { child->parent = this; }
    virtual ~Request() = default;
    Child *child;
    char rest[72] = {};
};

struct {
    std::map<long, Session *> sessions;
    char apart[128];
    std::list<long> queue;
} g_server;

} // namespace gateway

using namespace gateway;

FRAME __attribute__((zero_call_used_regs("all"))) static void obey(command *c) {
    volatile char distance[4096];
    keep(distance);
    for (long i = 0; i < c->arg[0]; i++) {
        if (is(c, "open")) g_server.sessions[i] = new Session;
        else if (is(c, "drop")) keep(new Request(new Request::Child()));
        else if (is(c, "queue")) g_server.queue.push_back(i);
        else unknown(c);
    }
}

int main() {
    command c;
    for (ready(); next_command(&c); answer((long)&g_server)) obey(&c);
    _exit(0);
}
