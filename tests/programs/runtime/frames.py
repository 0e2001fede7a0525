"""Allocates in many ways, or leaks.

    plant PATH   keeps a block for each way, and writes its size and traceback to PATH
    leak KIND    from then on keeps objects of that kind, beside others that it drops
"""

import sys
import threading
import time

kept, planted = [], []


def traceback():
    frame, frames = sys._getframe(1), []
    while frame:
        code = frame.f_code
        frames.append([getattr(code, "co_qualname", code.co_name), code.co_filename, frame.f_lineno])
        frame = frame.f_back
    return frames


def plant(*_):
    size = 200_000 + 10_000 * len(planted)
    kept.append(bytes(size)), planted.append([size, traceback()])


def generator():
    yield plant()


def delegating():
    yield from generator()


async def coroutine(pause):
    await pause(0)
    plant()


class Till:
    def __init__(self):
        plant()

    @property
    def größe(self):
        return self.合計()

    def 合計(self):
        plant()


def recursive(depth):
    return recursive(depth - 1) if depth else plant()


def in_thread():
    waiting = threading.Event()
    threads = [threading.Thread(target=target) for target in (waiting.wait, plant, waiting.wait)]
    for thread in threads:
        thread.start()
    threads[1].join()
    waiting.set()


def plant_all(path):
    plant()
    list(delegating())
    asyncio.run(coroutine(asyncio.sleep))
    in_thread()
    sorted([1], key=lambda _: plant())
    Till().größe
    recursive(30)
    # Each of these is freed at once, and the next takes its addresses.
    for number in range(3):
        exec(compile("x = 1\n" * 300 * number + "plant()", f"<made {number}>", "exec"), dict(globals()))
    with open(path, "w") as file:
        json.dump(planted, file)


class Visitor:
    pass


class Order:
    def __init__(self, number):
        self.is_open = True


MAKERS = {
    "instance": lambda number: Visitor(),
    "initialised": lambda number: Order(number),
    "tuple": lambda number: (kept, number > 0, None),
    "str": lambda number: f"visitor {number:>200}",
    "dict": lambda number: {"known": True},
    "list": lambda number: [None, None],
}


def remember(make, number):
    kept[number] = make(number)


def glance(make, number):
    make(number)


def visit(make):
    for number in range(len(kept)):
        glance(make, number)
        remember(make, number)
        glance(make, number)
        if number % 5 == 0:
            time.sleep(0.01)


def leak(kind):
    kept[:] = [None] * 100_000
    threading.Thread(target=visit, args=[MAKERS[kind]], daemon=True).start()


# Only when needed, since they would make each count of a leak slower.
if "--plant" in sys.argv:
    import asyncio
    import json

print("ready", flush=True)
for line in sys.stdin:
    command, argument = line.split()
    {"plant": plant_all, "leak": leak}[command](argument)
    print("ok 0", flush=True)
