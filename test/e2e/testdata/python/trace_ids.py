"""Answers each connection with trace IDs. OpenTelemetry's agent must have run before it."""

import importlib
import json
import socket
import sys

PORT = 9000
COUNT = 1000

assert "opentelemetry.instrumentation.auto_instrumentation" in sys.modules
tracer = importlib.import_module("opentelemetry.sdk.trace").TracerProvider().get_tracer("test")

listener = socket.create_server(("", PORT))
print("ready", flush=True)
while True:
    connection, _ = listener.accept()
    ids = [str(tracer.start_span("test").get_span_context().trace_id) for _ in range(COUNT)]
    with connection:
        connection.sendall(json.dumps({"trace IDs": ids}).encode())
