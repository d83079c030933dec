"""Ends interpreters that have used random, and answers with how many of the blocks allocated since have changed."""

import json
import socket

import _interpreters  # type: ignore[import-not-found, unused-ignore]

PORT = 9000
INTERPRETERS = 5
# These are about the size of a generator, so that they take the place of one that was freed.
BLOCK_BYTES = 2500
BLOCKS = 10_000

for _ in range(INTERPRETERS):
    interpreter = _interpreters.create()
    assert _interpreters.exec(interpreter, "import random; assert random.seed.__wrapped__") is None
    _interpreters.destroy(interpreter)

pattern = b"x" * BLOCK_BYTES
blocks = [bytearray(pattern) for _ in range(BLOCKS)]
listener = socket.create_server(("", PORT))
print("ready", flush=True)
while True:
    connection, _address = listener.accept()
    changed = sum(block != pattern for block in blocks)
    with connection:
        connection.sendall(json.dumps({"changed": [str(changed)]}).encode())
