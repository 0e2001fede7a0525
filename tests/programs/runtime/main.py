"""Calls the function of shop.py that each line of its input names."""

import sys

sys.dont_write_bytecode = True

import shop
from shop import KNOWN_VISITORS  # The holder must still be named after the module that defines it.

print("ready", flush=True)
for line in sys.stdin:
    name, argument = line.split()
    answer = getattr(shop, name)(int(argument) if argument.isdigit() else argument)
    print("ok", answer or 0, flush=True)
