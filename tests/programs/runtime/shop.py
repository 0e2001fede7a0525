"""Holds objects in each way that Python has, with one class for each way."""

import collections
import ctypes
import functools
import gc
import threading
import weakref

KNOWN_VISITORS = {}
RECENT = collections.deque()
WATCHED = weakref.WeakSet()
BLOBS = []


class Visitor:
    def __init__(self, number):
        self.number = number
        self.notes = "n" * 100 + str(number)


class Order:
    __slots__ = ("number",)


class Price(float):
    pass


class Code(int):
    pass


class Slogan(str):
    pass


class Till:
    class Receipt:
        pass

    receipts = []


class Basket: pass
class Coupon: pass
class Session: pass
class Label: pass
class Größe: pass


def counter():
    seen = set()

    def count(coupon):
        seen.add(coupon)

    return count


count = counter()


@functools.lru_cache(maxsize=None)
def price(number):
    return Price(number)


def serve(number, ready):
    baskets = [Basket() for _ in range(number)]
    ready.set()
    threading.Event().wait()


def leak_reference(value):
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


def plant(number):
    for index in range(number):
        KNOWN_VISITORS["secret_%d" % index] = Visitor(index)
        RECENT.append(Order())
        Till.receipts.append(Till.Receipt())
        count(Coupon())
        price(index)
    ready = threading.Event()
    threading.Thread(target=serve, args=(number, ready), daemon=True).start()
    ready.wait()
    BLOBS.extend(Größe() for _ in range(number))


def tagged(number):
    for index in range(number):
        for value in Code(index), Slogan(index):
            vars(value)["label"] = Label()
            BLOBS.append(value)


def blobs(number):
    BLOBS.extend(bytes(10_000 + index) for index in range(number))


def leak(number):
    for index in range(number):
        label = Label()
        WATCHED.add(label)
        leak_reference(label)
        leak_reference("a label that is never released: %d" % index)


def cycles(number):
    gc.collect()
    gc.set_threshold(1 << 30)
    for _ in range(number):
        session = Session()
        session.peers = [session]


def disable(_):
    gc.disable()


def orders(number):
    BLOBS.extend(Order() for _ in range(number))


def own_count(name):
    return sum(type(each).__qualname__ == name for each in gc.get_objects())
