"""The routes under /_standin/, with which a test steers and inspects the stand-in."""

import base64
import json
import os
import sys
from collections import deque
from pathlib import Path

from cortex_supervisor.standin import output
from cortex_supervisor.standin.messages import Request, Response, Routes, answer, error
from tests.standin.environment import trace
from tests.standin.faults import Faults

_KEPT_REQUESTS = 10_000
_KEPT_BODY_BYTES = 32 * 1024 * 1024


class Control:
    def __init__(self, faults: Faults) -> None:
        self._faults = faults
        self._requests: deque[Request] = deque()
        self._body_bytes = 0

    def routes(self) -> Routes:
        return {
            "POST /_standin/faults": self._replace_faults,
            "POST /_standin/open/{id}": self._open_gate,
            "GET /_standin/requests": self._list_requests,
            "GET /_standin/process": _describe_process,
            "POST /_standin/spew": _spew,
            "POST /_standin/orphan": _start_orphan,
        }

    def record(self, request: Request) -> None:
        trace(f"request {request.method} {request.target}")
        self._requests.append(request)
        self._body_bytes += len(request.body)
        while len(self._requests) > _KEPT_REQUESTS or self._body_bytes > _KEPT_BODY_BYTES:
            self._body_bytes -= len(self._requests.popleft().body)

    def _replace_faults(self, request: Request) -> Response:
        try:
            self._faults.replace(request.body)
        except ValueError as problem:
            return error(400, "INVALID_INPUT", f"Invalid input: {problem}")
        return answer({"ok": True})

    def _open_gate(self, request: Request) -> Response:
        self._faults.open_gate(request.id)
        return answer({"ok": True})

    def _list_requests(self, _: Request) -> Response:
        return answer(
            [
                {
                    "method": request.method,
                    "target": request.target,
                    "headers": request.headers,
                    "body": base64.b64encode(request.body).decode(),
                    "source": request.source,
                }
                for request in self._requests
            ]
        )


def _describe_process(_: Request) -> Response:
    # The listing's own descriptor is closed by the time that each one is looked at.
    listed = list(Path("/dev/fd").iterdir())
    descriptors = {path.name: str(path.readlink()) if path.is_symlink() else None for path in listed if path.exists()}
    return answer({"pid": os.getpid(), "argv": sys.argv, "environment": dict(os.environ), "descriptors": descriptors})


def _spew(request: Request) -> Response:
    order = json.loads(request.body)
    total, width = order["bytes"], order.get("lineBytes", 100)
    line = b"spew \xff\xfe ".ljust(width, b"x")[: width - 1] + b"\n"
    text = (line * (total // width + 1))[:total]
    output.write(output.STDOUT, text)
    output.write(output.STDERR, text)
    return answer({"ok": True})


def _start_orphan(_: Request) -> Response:
    return answer({"pid": os.posix_spawn("/bin/sleep", ["sleep", "30"], {}, setsid=True)})
