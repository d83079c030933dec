"""A WSGI application that answers with values from the global generator."""

import random
from wsgiref.types import StartResponse, WSGIEnvironment

COUNT = 1000


def application(_request: WSGIEnvironment, start_response: StartResponse) -> list[bytes]:
    start_response("200 OK", [])
    return [" ".join(str(random.random()) for _ in range(COUNT)).encode()]


print("ready", flush=True)
