// "add PATH" names a build of plugin.c. "turns COUNT" loads, calls and unloads them in turn, so that
// each gets the address of the last.
#include <dlfcn.h>

#include "handshake.h"

static char paths[2][1024];
static int added;

static void take_turn(const char *path) {
    void *plugin = dlopen(path, RTLD_NOW);
    if (!plugin) give_up("dlopen: ", dlerror());
    usleep(300);
    ((long (*)(void))dlsym(plugin, "plugin_leak"))();
    require(dlclose(plugin) == 0);
}

int main(void) {
    struct command c;
    for (ready(); next_command(&c); answer(0)) {
        if (is(&c, "add") && added < 2) strcpy(paths[added++], c.text);
        else if (is(&c, "turns")) for (long i = 0; i < c.arg[0]; i++) take_turn(paths[i % added]);
        else unknown(&c);
    }
}
