"""A busy worker of about 200 requests a second.

    leak                a module's dictionary gains an object a request
    healthy             it keeps the newest
    extension           captions.c, found on PYTHONPATH, never drops a reference
    extension-healthy   only its correct function is called
    cache               a full lru_cache
    garbage             reference cycles that wait for the collector
"""

import functools
import random
import sys

import field
import shop

variant = field.read_arguments()
per_second = random.randint(150, 250)
text = "t" * random.randint(150, 350)


def dictionary():
    store = shop.Shop(variant == "leak")
    return store.handle, lambda _: store.truth()


def extension():
    import captions

    leaks = variant == "extension"

    def caption():
        for _ in range(5):
            captions.tidy(text)
        (captions.describe if leaks else captions.tidy)(text)

    def truth(requests):
        size = sys.getsizeof("c" * captions.tidy(text))
        return {
            "leaked_bytes": leaks * (shop.PAST_VISITS + requests) * size,
            "site": "describe",
            "type": "str",
            "innocent": ["tidy", "render_page"],
        }

    return busy(caption), truth


def cache():
    @functools.lru_cache(maxsize=random.randint(5000, 20000))
    def look_up(number):
        return shop.Visitor(number, f"{text}{number}")

    return busy(lambda: look_up(random.getrandbits(30))), no_leak


def garbage():
    waiting = [None] * random.randint(200, 600)

    # A visitor lives long enough to reach an older generation, which is seldom collected.
    def visit():
        visitor = shop.Visitor(0, f"{text}{random.random()}")
        visitor.referrer = visitor
        waiting[random.randrange(len(waiting))] = visitor

    return busy(visit), no_leak


def no_leak(_):
    return {"leaked_bytes": 0}


def busy(step):
    """Fast-forwards `step`, and returns it with a page's work added."""
    for _ in range(shop.PAST_VISITS):
        step()

    def handle():
        step()
        shop.render_page(1000)

    return handle


VARIANTS = {
    "leak": dictionary,
    "healthy": dictionary,
    "extension": extension,
    "extension-healthy": extension,
    "cache": cache,
    "garbage": garbage,
}
field.serve(per_second, *VARIANTS[variant]())
