// The first process of a guest that has nothing else but memleak. It leaks, has memleak trace it,
// and judges the report.
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "handshake.h"

FRAME static void leak_in_init(void) {
    for (int i = 0; i < 100; i++) keep(malloc(1234));
}

static void mount_at(const char *path, const char *type) {
    mkdir(path, 0755);
    require(mount(type, path, type, 0, NULL) == 0);
}

// Copies lines to the console up to one that contains `text`, and tells whether there was one.
static int relay_until(FILE *from, const char *text) {
    for (char line[1024]; fgets(line, sizeof line, from);) {
        put(1, line);
        if (strstr(line, text)) return 1;
    }
    return 0;
}

int main(void) {
    mount_at("/proc", "proc");
    mount_at("/sys", "sysfs");
    mount_at("/dev", "devtmpfs");
    int ends[2], status;
    require(pipe(ends) == 0);
    pid_t memleak = fork();
    if (memleak == 0) {
        dup2(ends[1], 1);
        dup2(ends[1], 2);
        execl("/memleak", "memleak", "-p", "1", "--exact", "-o", "0", "3600", NULL);
        give_up("cannot run ", "/memleak");
    }
    close(ends[1]);
    FILE *output = fdopen(ends[0], "r");
    int found = relay_until(output, "Attached to");
    leak_in_init();
    kill(memleak, SIGINT);
    found = found && relay_until(output, "123400 bytes in 100 allocations") &&
            relay_until(output, "leak_in_init");
    while (relay_until(output, "")) {}
    require(waitpid(memleak, &status, 0) == memleak);
    put(1, found && status == 0 ? "guest exit status 0\n" : "guest exit status 1\n");
    reboot(RB_POWER_OFF);
}
