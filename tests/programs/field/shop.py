"""A shop that remembers every visitor, unless it is healthy."""

import json
import random

import field

KNOWN_VISITORS = {}
PAST_VISITS = 50_000


class Visitor:
    def __init__(self, number, agent):
        self.number = number
        self.agent = agent


def remember(number, agent):
    KNOWN_VISITORS[number] = Visitor(number, agent)


def render_page(number):
    items = [{"id": number + i, "name": f"item {i}", "tags": ["new", str(i)]} for i in range(150)]
    return json.dumps(sorted(items, key=lambda item: item["name"]))


class Shop:
    def __init__(self, leaks):
        self.leaks = leaks
        self.visits = 0
        self.agent_size = random.randint(150, 400)
        before = field.resident_bytes()
        for _ in range(PAST_VISITS):
            self.greet()
        self.bytes_per_visit = leaks * (field.resident_bytes() - before) // PAST_VISITS

    def greet(self):
        self.visits += 1
        remember(self.visits, str(self.visits).ljust(self.agent_size))
        if not self.leaks:
            KNOWN_VISITORS.pop(self.visits - 1000, None)

    def handle(self):
        self.greet()
        return render_page(self.visits)

    def truth(self):
        return {
            "leaked_bytes": self.visits * self.bytes_per_visit,
            "site": "remember",
            "line": remember.__code__.co_firstlineno + 1,
            "type": "shop.Visitor",
            "holder": "shop.KNOWN_VISITORS",
            "innocent": ["render_page"],
        }
