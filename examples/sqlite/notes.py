"""Keeps notes in SQLite, with one connection for its whole life. POST adds one, and GET counts them."""

import os
import signal
import sqlite3
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

MAX_NOTE_BYTES = 4096

database = sqlite3.connect(os.environ["DATABASE"])
database.execute("PRAGMA journal_mode = WAL")
database.execute("CREATE TABLE IF NOT EXISTS notes (text BLOB)")


class Handler(BaseHTTPRequestHandler):
    timeout = 5

    def do_GET(self) -> None:
        (count,) = database.execute("SELECT count(*) FROM notes").fetchone()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(str(count).encode())

    def do_POST(self) -> None:
        length = int(self.headers.get("Content-Length", 0))
        if not 0 < length <= MAX_NOTE_BYTES:
            self.send_error(400)
            return
        with database:
            database.execute("INSERT INTO notes VALUES (?)", [self.rfile.read(length)])
        self.do_GET()


signal.signal(signal.SIGTERM, lambda *_: sys.exit())
HTTPServer(("", 8080), Handler).serve_forever()
