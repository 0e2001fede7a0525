// A service whose peer has stopped reading: packets pile up in a queue, and are freed at exit.
//
//     serve COUNT [SIZE]   handles requests, each of which sends a packet; answers the queue's length
//     reserve BYTES        maps memory and touches only its first page
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "handshake.h"

struct packet {
    char text[32];
    struct packet *next;
};

static struct {
    struct packet *first, *last;
    long length;
} send_queue;

static int peer;

FRAME static void queue_packet(const char *text, long size) {
    struct packet *packet = malloc(size);
    memset(packet, 0, size);
    strcpy(packet->text, text);
    *(send_queue.last ? &send_queue.last->next : &send_queue.first) = packet;
    send_queue.last = packet;
    send_queue.length++;
}

FRAME static void handle_request(long size) {
    char *reply = malloc(100);
    snprintf(reply, 32, "to peer 7: reply %ld", send_queue.length);
    if (send_queue.first || send(peer, reply, 32, MSG_DONTWAIT) < 0) queue_packet(reply, size);
    free(reply);
}

static void reserve(long bytes) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    char *memory = mmap(0, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
    require(memory != MAP_FAILED);
    *memory = 1;
}

int main(void) {
    int pair[2];
    require(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
    peer = pair[0];
    while (send(peer, "hello", 5, MSG_DONTWAIT) > 0) {}

    struct command c;
    for (ready(); next_command(&c); answer(send_queue.length)) {
        if (is(&c, "serve"))
            while (c.arg[0]--) handle_request(c.arg[1] ? c.arg[1] : 1508);
        else if (is(&c, "reserve")) reserve(c.arg[0]);
        else unknown(&c);
    }
    for (struct packet *next, *packet = send_queue.first; packet; packet = next) {
        next = packet->next;
        free(packet);
    }
}
