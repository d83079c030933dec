"""An application, and settings for gunicorn, whose workers get the CPU later than their supervisor does in a clone.

A worker answers with its process ID.
Run as a program, this is uvicorn's supervisor, and is captured while it awaits a worker.
"""

import os
import pathlib
import time
from collections.abc import Awaitable, Callable
from typing import Any

# A supervisor looks at its workers every second.
DELAY_SECONDS = 2
IS_CLONE = pathlib.Path("/dev/cri-shim.json").exists
delayed_until: list[float] = []


def delay_in_clone() -> None:
    if IS_CLONE():
        delayed_until.append(time.monotonic() + DELAY_SECONDS)
        time.sleep(max(0, delayed_until[0] - time.monotonic()))


def wsgi(_request: object, start_response: Callable[[str, list[tuple[str, str]]], object]) -> list[bytes]:
    delay_in_clone()
    start_response("200 OK", [])
    return [str(os.getpid()).encode()]


async def asgi(scope: dict[str, object], _receive: object, send: Callable[[object], Awaitable[None]]) -> None:
    if scope["type"] == "http":
        delay_in_clone()
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": str(os.getpid()).encode()})


def post_fork(_server: object, worker: Any) -> None:
    beat = worker.tmp.notify

    def notify() -> None:
        delay_in_clone()
        beat()

    worker.tmp.notify = notify


if __name__ in ("__main__", "__mp_main__"):
    import uvicorn  # type: ignore[import-not-found, unused-ignore]
    from uvicorn.supervisors.multiprocess import Process  # type: ignore[import-not-found, unused-ignore]

    def pong_in_clone(process: Any) -> None:
        process.child_conn.recv()
        pathlib.Path("/tmp/awaited").write_text(str(os.getpid()))
        while not IS_CLONE():
            time.sleep(0.1)
        delay_in_clone()
        process.child_conn.send(b"pong")

    setattr(Process, "pong", pong_in_clone)  # noqa: B010
    Process.is_alive.__defaults__ = (600,)
    if __name__ == "__main__":
        uvicorn.run("__main__:asgi", host="0.0.0.0", port=8080, workers=2)
