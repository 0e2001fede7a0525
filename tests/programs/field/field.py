"""The arguments, the pace and the truth of a Python program, as field.h describes them."""

import json
import os
import random
import select
import sys
import time

MAX_SECONDS = 900


def read_arguments():
    """Seeds `random`, and returns the variant."""
    random.seed(int(sys.argv[1]))
    return sys.argv[2]


def resident_bytes():
    with open("/proc/self/statm") as statm:
        return int(statm.read().split()[1]) * os.sysconf("SC_PAGESIZE")


def serve(per_second, handle, truth):
    """`truth` is given the number of calls of `handle` so far."""
    print("ready", flush=True)
    start = last = time.monotonic()
    due = requests = 0
    while last - start < MAX_SECONDS:
        if select.select([0], [], [], 0.005)[0]:
            if not sys.stdin.readline():
                return
            print(json.dumps({"requests": requests, **truth(requests)}), flush=True)
        now = time.monotonic()
        due += per_second * min(now - last, 0.1)
        last = now
        while due >= 1:
            handle()
            due -= 1
            requests += 1
