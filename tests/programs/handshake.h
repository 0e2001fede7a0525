// How a test drives a target program: a command a line on stdin, "ok NUMBER" on stdout once it has
// been carried out. Nothing here allocates, so a program's totals are its own. For C and C++.
//
//     int main(void) {
//         struct command c;
//         for (ready(); next_command(&c); answer(0))
//             if (is(&c, "leak")) keep(malloc(c.arg[0]));
//             else unknown(&c);
//     }
#pragma once

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// A function that stays one function under its own name: not inlined, cloned or merged.
#define FRAME __attribute__((noipa))

// Hides a pointer from the optimiser without storing it anywhere. After a call, it also keeps that
// call from becoming a jump, which would take the caller off the stack.
#define keep(value) __asm__ volatile("" : : "r"(value) : "memory")

// Ends the program if the test's own premise is wrong.
#define require(condition) ((condition) ? (void)0 : give_up("failed: ", #condition))

struct command {
    char name[1024];
    const char *text; // What follows the name.
    long arg[4];      // The same as numbers; 0 where there is none.
};

static inline void put(int fd, const char *text) {
    if (write(fd, text, strlen(text)) < 0) _exit(3);
}

__attribute__((noreturn)) static inline void give_up(const char *problem, const char *detail) {
    put(2, problem);
    put(2, detail);
    put(2, "\n");
    _exit(3);
}

static inline void ready(void) { put(1, "ready\n"); }

// One write, so that answers from several processes do not mix.
static inline void answer(long number) {
    char line[32], *at = line + sizeof line;
    unsigned long rest = number < 0 ? -(unsigned long)number : (unsigned long)number;
    *--at = 0;
    *--at = '\n';
    do *--at = '0' + rest % 10; while (rest /= 10);
    if (number < 0) *--at = '-';
    put(1, (char *)memcpy(at - 3, "ok ", 3));
}

// Returns 0 at the end of input. Reads bytewise, so that what follows is left for a child or for
// the next image.
static inline int next_command(struct command *c) {
    size_t length = 0;
    for (char byte;; c->name[length++] = byte) {
        if (read(0, &byte, 1) != 1) return 0;
        if (byte == '\n') break;
        require(length + 1 < sizeof c->name);
    }
    c->name[length] = 0;
    char *rest = c->name + strcspn(c->name, " ");
    if (*rest) *rest++ = 0;
    c->text = rest;
    for (int i = 0; i < 4; i++) c->arg[i] = strtol(rest, &rest, 0);
    return 1;
}

static inline int is(const struct command *c, const char *name) { return !strcmp(c->name, name); }

static inline void unknown(const struct command *c) { give_up("unknown command: ", c->name); }
