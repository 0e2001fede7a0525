// Loads, calls and unloads plugin.c.
#include <dlfcn.h>

#include "handshake.h"

static void *plugin;
static long (*plugin_leak)(void);

static void load(const char *path) {
    plugin = dlopen(path, RTLD_NOW);
    if (!plugin) give_up("dlopen: ", dlerror());
    plugin_leak = dlsym(plugin, "plugin_leak");
}

int main(void) {
    struct command c;
    long result;
    for (ready(); result = 0, next_command(&c); answer(result)) {
        if (is(&c, "load")) load(c.text);
        else if (is(&c, "call")) result = plugin_leak();
        else if (is(&c, "unload")) require(dlclose(plugin) == 0);
        else unknown(&c);
    }
}
