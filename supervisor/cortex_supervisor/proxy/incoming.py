"""Reading a client's request, and turning away one that is past a limit or not meant for us."""

import asyncio
import re
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from aiohttp import HttpVersion11, web
from aiohttp.http import HttpProcessingError

from cortex_supervisor.cortex.messages import BODY_LIMIT, FALLBACK_HEADER, NOT_PASSED_ON, Answer, without_named
from cortex_supervisor.cortex.routes import Kind, lookup
from cortex_supervisor.dialect.traces import BATCH_LIMIT
from cortex_supervisor.settings.hosts import is_allowed
from cortex_supervisor.settings.models import Supervisor

HEADER_BYTES = 64 * 1024
BODY_SECONDS = 30.0
UNKNOWN_SIZE = 2**64
"""Of a chunked body."""

Headers = tuple[tuple[bytes, bytes], ...]

_NOT_FROM_REMOTE_CLIENTS = (b"authorization", b"x-cortex-client")
_NOT_IN_A_TARGET = re.compile(r"[#\ud800-\udfff]")  # Surrogates stand for bytes that are not UTF-8.


class TurnedAway(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        self.code = code
        self.answer = Answer.error(status, code, message)
        if status == 503:
            self.answer = self.answer._replace(fallback="unavailable").with_header("Retry-After", 1)
        elif status == 401:
            self.answer = self.answer.with_header("WWW-Authenticate", "Bearer")


class Head(NamedTuple):
    lines: bytes
    """The headers to pass on."""
    body_size: int
    takes_fallbacks: bool


@lru_cache(maxsize=64)  # A client sends the same headers again and again.
def read_head(headers: Headers, own_host: str, allowed_hosts: tuple[str, ...]) -> Head:
    head = _head(headers)
    for name, value in headers:
        if name.lower() in (b"host", b"origin") and not is_allowed(value.decode("latin-1"), own_host, allowed_hosts):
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
    values: dict[bytes, list[bytes]] = {}
    for name, value in headers:
        values.setdefault(name.lower(), []).append(value)

    def given(name: str) -> list[bytes]:
        return values.get(name.lower().encode(), [])

    size = UNKNOWN_SIZE if given("Transfer-Encoding") else max(map(int, given("Content-Length")), default=0)
    lines = [b"%b: %b\r\n" % header for header in headers if header[0].lower() not in NOT_PASSED_ON]
    lines = without_named(lines, b",".join(given("Connection")))
    if not given("Host"):
        lines.append(b"host: localhost\r\n")
    return Head(b"".join(lines), size, b"off" not in map(bytes.lower, given(FALLBACK_HEADER)))


def read_target(incoming: web.BaseRequest) -> str:
    target = incoming.raw_path
    if target[:1] != "/":
        target = incoming.rel_url.raw_path_qs
    if target[:1] != "/" or (("#" in target or not target.isascii()) and _NOT_IN_A_TARGET.search(target)):
        message = "The target must be a path in UTF-8, with no #. Percent-encode the rest."
        raise TurnedAway(400, "INVALID_INPUT", message)
    return target


def room_for_large_body(size: int, method: str, target: str, settings: Supervisor) -> int:
    """The most that a body may take, if it is chunked or past Cortex's limit. Only Mayros's traces may be larger."""
    may_be_traces = settings.dialect != "cortex" and lookup(method, target.partition("?")[0]).kind is Kind.EVENTS
    limit = min(BATCH_LIMIT, settings.limits.held_bytes) if may_be_traces else BODY_LIMIT
    if limit < size != UNKNOWN_SIZE:
        raise _too_large(limit)
    return min(size, limit)


async def read_body(incoming: web.BaseRequest, limit: int) -> bytes:
    stream = incoming.content
    if stream.is_eof() and stream.total_bytes <= limit and not stream.exception():
        return stream.read_nowait()
    if incoming.version >= HttpVersion11 and incoming.headers.get("Expect", "").lower() == "100-continue":
        with suppress(ConnectionError):
            await incoming.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in stream.iter_any():
                body += chunk
                if len(body) > limit:
                    raise _too_large(limit)
    except TimeoutError:
        raise TurnedAway(408, "BODY_TIMEOUT", f"The body did not arrive within {BODY_SECONDS:g} s.") from None
    except (ConnectionError, HttpProcessingError, web.RequestPayloadError):
        raise TurnedAway(400, "INVALID_INPUT", "The body is incomplete or wrongly framed.") from None
    return bytes(body)


def _too_large(limit: int) -> TurnedAway:
    return TurnedAway(413, "PAYLOAD_TOO_LARGE", f"The body is larger than the limit of {limit} bytes.")
