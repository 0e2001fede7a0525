"""Runs a web server as its only child, and sends it requests on loopback.

A variant is the name of an application, with `-healthy` after it if it is not to leak.

    wsgi          shop.py in two workers of gunicorn: a module's dictionary gains an object a request
    flask         the same behind Flask
    django        a class's list gains a dictionary a request
    mojolicious   each request's object holds a closure that holds the object
"""

import http.client
import json
import os
import random
import socket
import subprocess
import sys

import field

name, _, health = field.read_arguments().partition("-")
seed, folder = int(sys.argv[1]), os.path.dirname(__file__)
listener = socket.create_server(("127.0.0.1", 0))
if name == "mojolicious":
    worker_count = 1
    command = ["perl", f"{folder}/mojolicious.pl", str(seed), health, str(listener.fileno())]
else:
    worker_count = 2
    command = [sys.executable, "-m", "gunicorn", "--workers=2", "--log-level=warning"]
    command += [f"--bind=fd://{listener.fileno()}", f"--pythonpath={folder}"]
    command += [f"applications:{name}({seed}, {not health})"]
server = subprocess.Popen(command, pass_fds=[listener.fileno()], stdin=subprocess.DEVNULL)
truth = {"leaked_bytes": 0}


def request() -> str:
    """Returns the worker that answered. A reply's `Truth` has what that one request leaked."""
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
    while len(workers) < worker_count:
        workers.add(request())
    field.serve(random.randint(100, 160), request, lambda _: truth)
finally:
    server.terminate()
