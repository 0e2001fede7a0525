// A map of sessions that hold shared_ptrs, strings and containers.
//
//     leak      a session that times out is never erased
//     healthy   it is
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "field.h"

namespace gateway {

struct User {
    std::string name, token;
    std::vector<int> roles;
};

struct Channel {
    explicit Channel(size_t size) : buffer(size, 'b') {}
    virtual ~Channel() = default;
    std::vector<char> buffer;
};

struct Session {
    virtual ~Session() = default;
    std::shared_ptr<User> user;
    std::shared_ptr<Channel> channel;
    std::map<std::string, std::string> headers;
};

struct SessionTable {
    FRAME void open(long id) {
        auto session = std::make_shared<Session>();
        session->user = std::make_shared<User>();
        session->user->name.assign(between(20, 40), 'n');
        session->user->token.assign(64, 't');
        session->user->roles.resize(between(2, 12));
        session->channel = std::make_shared<Channel>(buffer_size);
        for (auto name : {"accept", "cookie", "user-agent"})
            session->headers[name].assign(between(30, 120), 'h');
        sessions.emplace(id, std::move(session));
    }

    std::map<long, std::shared_ptr<Session>> sessions;
    size_t buffer_size;
};

SessionTable g_table;

FRAME void render_page() {
    std::vector<std::string> lines;
    for (int i = 0; i < 12; i++) lines.emplace_back(between(20, 160), 'l');
    std::string page;
    for (auto &line : lines) page += line;
    keep(checksum(page.data(), 200));
}

} // namespace gateway

using namespace gateway;

static long open_sessions, timeout_gap, bytes_per_session;

static const char *describe_leak() {
    return R"(,"site":"SessionTable::open","type":"gateway::Session","holder":"gateway::g_table")";
}

FRAME static void handle_request() {
    g_table.open(requests);
    render_page();
    if (requests < open_sessions) return;
    if (timeout_gap && one_in(timeout_gap)) leaked_bytes += bytes_per_session;
    else g_table.sessions.erase(requests - open_sessions);
}

int main(int argc, char **argv) {
    read_arguments(argc, argv);
    long per_second = between(1500, 2500);
    g_table.buffer_size = between(1000, 4000);
    open_sessions = between(per_second, 3 * per_second);
    timeout_gap = variant_is("healthy") ? 0 : between(15, 25);
    long before = heap_bytes();
    fast_forward(open_sessions, handle_request);
    bytes_per_session = (heap_bytes() - before) / open_sessions;
    fast_forward(60 * per_second, handle_request);
    serve(per_second, handle_request);
}
