// Leaks through the standard library's templates, from functions with long names.
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "handshake.h"

namespace shop {
using Headers = std::map<std::string, std::string>;

struct Session {
    FRAME Session(const std::string &, const Headers &, int size) { keep(malloc(size)); }
};

// Its constructor is called from deep inside make_shared.
FRAME void open_session(const std::string &user, const Headers &headers) {
    keep(new auto(std::make_shared<Session>(user, headers, 1001)));
}

FRAME void append(std::vector<long> &list) {
    list.push_back(1);
    keep(0);
}

// The name of a template's instance begins with its return type.
template <typename Item> FRAME std::vector<Item> *collect(Item) {
    keep(malloc(1002));
    return nullptr;
}

FRAME void call_back(const std::function<void(const std::string &)> &callback) {
    callback("");
    keep(0);
}
} // namespace shop

// In Rust, `core` is the standard library.
namespace core {
struct Engine {
    FRAME static void start() { keep(malloc(1004)); }
};
} // namespace core

int main() {
    command c;
    for (ready(); next_command(&c); answer(0)) {
        shop::open_session("", {});
        shop::append(*new std::vector<long>);
        shop::collect(std::string());
        core::Engine::start();
        shop::call_back([](const std::string &) FRAME { keep(malloc(1003)); });
    }
}
