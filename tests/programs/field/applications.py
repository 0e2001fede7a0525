"""The WSGI applications of web_clients.py."""

import json
import os
import random

import field
import shop


def headers(truth):
    return {"Truth": json.dumps(truth), "Worker": str(os.getpid())}


def open_shop(seed, leaks):
    random.seed(seed)
    store = shop.Shop(leaks)
    return store, headers({**store.truth(), "leaked_bytes": store.bytes_per_visit})


def wsgi(seed, leaks):
    store, told = open_shop(seed, leaks)

    def respond(_environment, start_response):
        start_response("200 OK", list(told.items()))
        return [store.handle().encode()]

    return respond


def flask(seed, leaks):
    from flask import Flask

    store, told = open_shop(seed, leaks)
    application = Flask(__name__)
    application.add_url_rule("/", "index", lambda: (store.handle(), told))
    return application


class Audit:
    entries = []

    @classmethod
    def note(cls, method, agent):
        cls.entries.append({"method": method, "agent": agent, "status": 200})


def django(seed, leaks):
    from django.conf import settings
    from django.core.wsgi import get_wsgi_application
    from django.http import HttpResponse
    from django.urls import path

    random.seed(seed)
    agent_size = random.randint(150, 400)

    def audit(method):
        Audit.note(method, str(len(Audit.entries)).ljust(agent_size))
        if not leaks:
            del Audit.entries[:-1000]

    before = field.resident_bytes()
    for _ in range(shop.PAST_VISITS):
        audit("GET")
    truth = {
        "leaked_bytes": leaks * (field.resident_bytes() - before) // shop.PAST_VISITS,
        "site": "note",
        "line": Audit.note.__code__.co_firstlineno + 2,
        "type": "dict",
        "holder": "applications.Audit.entries",
        "innocent": ["render_page"],
    }
    told = headers(truth)

    def index(request):
        audit(request.method)
        return HttpResponse(shop.render_page(1000), headers=told)

    globals()["urlpatterns"] = [path("", index)]
    settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["127.0.0.1"], SECRET_KEY="none")
    return get_wsgi_application()
