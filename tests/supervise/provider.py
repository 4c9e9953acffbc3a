"""A service that checks can be aimed at."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(self.server.status)
        self.end_headers()

    def log_message(self, *_):
        pass


class Provider(HTTPServer):
    """Answers every GET with `status`, for the length of a `with` block."""

    def __init__(self, port, status=200):
        super().__init__(("127.0.0.1", port), _Handler)
        self.status = status
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
