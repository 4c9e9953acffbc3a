"""Reading a client's request, and turning away one that is past a limit or not meant for us."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from cortex_supervisor.cortex.messages import (
    BODY_LIMIT,
    FALLBACK_HEADER,
    KEY_HEADER,
    NOT_PASSED_ON,
    Answer,
    without_named,
)
from cortex_supervisor.cortex.routes import Kind, lookup
from cortex_supervisor.dialect.traces import BATCH_LIMIT
from cortex_supervisor.settings.hosts import is_allowed
from cortex_supervisor.settings.models import Supervisor

MOST_HEADERS = 100
LONGEST_HEADER = 16 * 1024
HEADER_BYTES = 64 * 1024
LONGEST_TARGET = 65_534  # As in Cortex.
UNKNOWN_SIZE = 2**64
"""Of a chunked body."""

Headers = tuple[tuple[bytes, bytes], ...]

_NOT_FROM_REMOTE_CLIENTS = (b"authorization", b"x-cortex-client")
_SCHEME_AND_HOST = re.compile(r"^https?://[^/?#]*/?", re.IGNORECASE)


class TurnedAway(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        self.code = code
        self.answer = Answer.error(status, code, message)
        if status == 503:
            self.answer = self.answer._replace(fallback="unavailable").with_header("Retry-After", 1)
        elif status == 401:
            self.answer = self.answer.with_header("WWW-Authenticate", "Bearer")


@dataclass(slots=True)
class Incoming:
    """A request as it was parsed, before any check. Its body may still be arriving."""

    method: str
    target: str
    headers: Headers
    is_http_1_0: bool
    keep_alive: bool
    body: bytearray
    is_complete: bool = False

    def header(self, lowered: bytes) -> str:
        found = (value for name, value in self.headers if name.lower() == lowered)
        return next(found, b"").strip().decode(errors="surrogateescape")

    def head_without(self, lowered: bytes) -> bytes:
        start = f"{self.method} {self.target} HTTP/1.{0 if self.is_http_1_0 else 1}\r\n".encode("latin-1")
        return start + b"".join(b"%b: %b\r\n" % each for each in self.headers if each[0].lower() != lowered) + b"\r\n"


class Head(NamedTuple):
    lines: bytes
    """The headers to pass on."""
    body_size: int
    takes_fallbacks: bool
    keys: tuple[str, ...] = ()
    """Each `Idempotency-Key`."""


@lru_cache(maxsize=64)  # A client sends the same headers again and again.
def read_head(headers: Headers, own_host: str, allowed_hosts: tuple[str, ...]) -> Head:
    head = _head(headers)
    for name, value in headers:
        host = value.strip().decode("latin-1")
        if name.lower() in (b"host", b"origin") and not is_allowed(host, own_host, allowed_hosts):
            place = name.decode().title()
            message = f"This {place} is not allowed. If it is yours, add its name to supervisor.allowedHosts."
            raise TurnedAway(403, "FORBIDDEN", message)
    return head


@lru_cache(maxsize=64)
def read_remote_head(headers: Headers, client: str) -> Head:
    """Any `Host` will do, since a web page has no token. The name goes on last, where `Connection` cannot drop it."""
    head = _head(tuple(header for header in headers if header[0].lower() not in _NOT_FROM_REMOTE_CLIENTS))
    return head._replace(lines=b"%bx-cortex-client: %b\r\n" % (head.lines, client.encode()))


def _head(headers: Headers) -> Head:
    if sum(len(name) + len(value) for name, value in headers) > HEADER_BYTES:
        raise TurnedAway(431, "HEADERS_TOO_LARGE", f"The headers are larger than {HEADER_BYTES} bytes.")
    if len(headers) > MOST_HEADERS or any(len(name) + len(value) > LONGEST_HEADER for name, value in headers):
        raise TurnedAway(400, "INVALID_INPUT", f"Send at most {MOST_HEADERS} headers, of {LONGEST_HEADER} bytes each.")
    values: dict[bytes, list[bytes]] = {}
    for name, value in headers:
        values.setdefault(name.lower(), []).append(value.strip())

    def given(name: str) -> list[bytes]:
        return values.get(name.lower().encode(), [])

    lengths = (int(digits.lstrip(b"0") or 0) for digits in given("Content-Length"))  # `int` limits even zeros.
    size = UNKNOWN_SIZE if given("Transfer-Encoding") else max(lengths, default=0)
    lines = [b"%b: %b\r\n" % header for header in headers if header[0].lower() not in NOT_PASSED_ON]
    lines = without_named(lines, b",".join(given("Connection")))
    if not given("Host"):
        lines.append(b"host: localhost\r\n")
    keys = tuple(key.decode(errors="surrogateescape") for key in given(KEY_HEADER))
    return Head(b"".join(lines), size, b"off" not in map(bytes.lower, given(FALLBACK_HEADER)), keys)


def read_target(incoming: Incoming) -> str:
    target = incoming.target
    if target[:1] != "/":
        target = _SCHEME_AND_HOST.sub("/", target)
    if target[:1] != "/" or "#" in target or not target.isascii() or len(target) > LONGEST_TARGET:
        message = f"The target must be a path of at most {LONGEST_TARGET} ASCII characters, with # percent-encoded."
        raise TurnedAway(400, "INVALID_INPUT", message)
    return target


def room_for_large_body(size: int, method: str, target: str, settings: Supervisor) -> int:
    """The most that a body may take, if it is chunked or past Cortex's limit. Only Mayros's traces may be larger."""
    may_be_traces = settings.dialect != "cortex" and lookup(method, target.partition("?")[0]).kind is Kind.EVENTS
    limit = min(BATCH_LIMIT, settings.limits.held_bytes) if may_be_traces else BODY_LIMIT
    if limit < size != UNKNOWN_SIZE:
        raise too_large(limit)
    return min(size, limit)


def too_large(limit: int) -> TurnedAway:
    return TurnedAway(413, "PAYLOAD_TOO_LARGE", f"The body is larger than the limit of {limit} bytes.")
