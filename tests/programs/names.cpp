// Leaks through `new` and a container, from functions with mangled names.
#include <vector>

#include "handshake.h"

namespace shop {
template <typename Item> struct Basket {
    FRAME void add(int count) { keep(new Item[count]); }
};

FRAME void fill_shelf() { keep(new std::vector<long>(100)); }
} // namespace shop

int main() {
    command c;
    for (ready(); next_command(&c); answer(0)) {
        shop::Basket<int>().add(25);
        shop::fill_shelf();
    }
}
