"""A server in the daemon's place, for the answers that a real one gives rarely or never."""

import json
import os
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cortex_supervisor import __version__


class ScriptedDaemon(ThreadingHTTPServer):
    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.contact = {"version": 1, "pid": os.getpid(), "url": self.url, "token": "the-token"}
        self.status = _healthy(self.url)
        self.answers = {"/_supervisor/status": (200, self.status)}
        """By path: a status and a body, or a function of the handler that returns them or answers by itself."""
        self.requests = []
        self.released = threading.Event()

    def hang(self, _handler):
        self.released.wait()

    def trickle(self, handler):
        with suppress(OSError):
            handler.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
            while not self.released.wait(0.01):
                handler.wfile.write(b" ")


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.path, self.headers.get("Authorization"), json.loads(sent or "null")))
        answer = self.server.answers.get(self.path.partition("?")[0], (404, b""))
        if callable(answer) and not (answer := answer(self)):
            return
        status, body = answer
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass


def _healthy(url):
    return {
        "status": "healthy",
        "reasons": [],
        "url": url,
        "pid": os.getpid(),
        "version": __version__,
        "ready": True,
        "stopping": False,
        "uptimeSeconds": 7300,
        "dialect": "auto",
        "archive": {"state": "ready", "triples": 2, "memories": 1, "proofs": 0, "bytes": 0, "reads": True},
        "backup": None,
        "cortex": {
            "warning": None,
            "state": "running",
            "owned": True,
            "pid": 4107,
            "port": 19092,
            "version": "0.9.1",
            "restarts": 1,
            "uptimeSeconds": 200,
            "memoryBytes": 44_040_192,
            "cpuSeconds": 1.5,
            "memoryFull": False,
            "lastExit": None,
        },
        "breakers": {"graph": "closed", "memory": "closed"},
        "journal": {"pending": 0, "rejected": 0, "unsaved": 0, "oldestSeconds": None, "bytes": 0, "limit": 250_000},
        "checks": [],
        "lanes": 4096,
        "incidents": [],
    }
