"""Saturates the redis-server on the loopback port in $REDIS_PORT with 50 clients, while one more
appends to a stream. The truth is the server's own.

    leak      the stream is never trimmed
    healthy   it keeps its newest entries
"""

import os
import random
import socket
import subprocess

import field

variant = field.read_arguments()
port = os.environ["REDIS_PORT"]
server = socket.create_connection(("127.0.0.1", int(port))).makefile("rwb")
per_second, value_size = random.randint(150, 300), random.randint(40, 200)
trim = "MAXLEN ~ 2000" if variant == "healthy" else ""
append = f"XADD events {trim} * payload {'e' * random.randint(150, 400)}"


def ask(command, times=1):
    server.write(f"{command}\r\n".encode() * times)
    server.flush()
    for _ in range(times):
        line = server.readline().decode()
        assert line[0] in "$:", line
        reply = server.read(int(line[1:]) + 2).decode() if line[0] == "$" else line[1:]
    return reply


def truth(_):
    stats = dict(line.split(":", 1) for line in ask("INFO stats").split() if ":" in line)
    stream_bytes = int(ask("MEMORY USAGE events SAMPLES 0"))
    return {
        "requests": int(stats["total_commands_processed"]),
        "leaked_bytes": 0 if trim else stream_bytes,
        "site": "xaddCommand",
    }


def clients(*flags):
    command = ["redis-benchmark", "-h", "127.0.0.1", "-p", port, "-q", "-c", "50", "-r", "5000"]
    command += ["-t", "set,get", "-d", str(value_size), *flags]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL)


# Sets every key, so that only the stream can grow afterwards.
assert clients("-n", "60000", "-P", "50").wait() == 0
for _ in range(120):
    ask(append, per_second)
load = clients("-n", "200000", "-l")
try:
    field.serve(per_second, lambda: ask(append), truth)
finally:
    load.kill()
