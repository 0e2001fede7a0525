"""Runs shop.py under gunicorn, as its only child, and sends it requests on loopback.

    leak      a module's dictionary gains an object a request, in each of two workers
    healthy   it keeps the newest
"""

import http.client
import json
import os
import random
import socket
import subprocess
import sys

import field

variant = field.read_arguments()
listener = socket.create_server(("127.0.0.1", 0))
command = [sys.executable, "-m", "gunicorn", "--workers=2", "--log-level=warning"]
command += [f"--bind=fd://{listener.fileno()}", f"--pythonpath={os.path.dirname(__file__)}"]
command += [f"shop:application({int(sys.argv[1])}, {variant!r})"]
server = subprocess.Popen(command, pass_fds=[listener.fileno()], stdin=subprocess.DEVNULL)
truth = {"leaked_bytes": 0}


def request():
    """Returns the worker that answered."""
    connection = http.client.HTTPConnection(*listener.getsockname(), timeout=60)
    connection.request("GET", "/")
    reply = connection.getresponse()
    reply.read()
    connection.close()
    told = json.loads(reply.headers["Truth"])
    truth.update(told, leaked_bytes=truth["leaked_bytes"] + told["leaked_bytes"])
    return reply.headers["Worker"]


try:
    workers = set()
    while len(workers) < 2:
        workers.add(request())
    field.serve(random.randint(100, 160), request, lambda _: truth)
finally:
    server.terminate()
