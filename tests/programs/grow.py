"""For "grow COUNT", keeps that many more records. Speaks the handshake of handshake.h."""
import json
import re
import sys

history = []


def remember(number):
    # Python takes objects of over 512 bytes from malloc. These come by several paths through C.
    text = json.dumps({"number": number, "payload": "x" * 700})
    history.append((json.loads(text), re.sub("x", "yz", text), sorted(range(100), key=str)))


print("ready", flush=True)
for line in sys.stdin:
    for number in range(int(line.split()[1])):
        remember(number)
    print("ok", flush=True)
