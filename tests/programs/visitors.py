"""A worker whose module keeps an object for each request, 1,000 times a second."""
import time

KNOWN_VISITORS: dict[int, "Visitor"] = {}


class Visitor:
    def __init__(self, number: int) -> None:
        self.name = f"visitor number {number}"
        self.pages = [number] * 20


def remember(number: int) -> None:
    KNOWN_VISITORS[number] = Visitor(number)


print("ready", flush=True)
start = time.monotonic()
for request in range(300_000):
    remember(request)
    if request % 10 == 0:
        time.sleep(max(0, start + request / 1000 - time.monotonic()))
