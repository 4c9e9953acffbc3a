"""The HTTP server that clients reach: its limits, and reading and writing their bytes."""

import asyncio
import logging
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import cast

from aiohttp import HttpVersion11, web
from aiohttp.abc import AbstractStreamWriter
from aiohttp.http import HttpProcessingError

from cortex_supervisor.cortex.messages import BODY_LIMIT, FALLBACK_HEADER, Answer, Request, end_to_end
from cortex_supervisor.proxy.call import Client
from cortex_supervisor.proxy.hosts import is_allowed, is_loopback
from cortex_supervisor.proxy.proxy import Proxy
from cortex_supervisor.proxy.traffic import Traffic
from cortex_supervisor.settings.current import Current

MOST_HEADERS = 100
LONGEST_LINE = 16 * 1024
HEADER_BYTES = 64 * 1024
BODY_SECONDS = 30.0
IDLE_SECONDS = 75.0
BACKLOG = 4096

OwnRoutes = Callable[[web.BaseRequest, Request], Awaitable[Answer | web.StreamResponse]]


class _Turned(Exception):
    """A request is turned away at the door."""

    def __init__(self, status: int, code: str, message: str) -> None:
        self.code = code
        self.answer = Answer.error(status, code, message)
        if status == 503:
            self.answer = self.answer._replace(fallback="unavailable").with_header("Retry-After", 1)


class _Verbatim(web.StreamResponse):
    """Writes an answer as it is. aiohttp's own responses add headers, and cost more than the rest of a request."""

    keep_alive = True

    def __init__(self, answer: Answer, keep_alive: bool) -> None:
        self._answer = answer
        self.keep_alive = keep_alive

    async def prepare(self, request: web.BaseRequest) -> AbstractStreamWriter | None:
        implied = self.keep_alive and request.version == HttpVersion11
        connection = b"" if implied else b"keep-alive" if self.keep_alive else b"close"
        transport = request.transport
        if transport is None or transport.is_closing():
            raise ConnectionResetError("the client has left")
        transport.write(self._answer.encode(for_head=request.method == "HEAD", connection=connection))
        if request.protocol.writing_paused:
            try:
                async with asyncio.timeout(BODY_SECONDS):
                    await request.writer.drain()
            except TimeoutError:
                transport.abort()
                raise ConnectionResetError("the client does not read its answer") from None
        return None

    async def write_eof(self, data: bytes = b"") -> None:
        pass


class _Full(asyncio.Protocol):
    """Answers a connection past the limit. It stays open a moment, or unread input would reset it unanswered."""

    def __init__(self, answer: Answer) -> None:
        self._answer = answer

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.write(self._answer.encode(connection=b"close"))
        self._transport.write_eof()
        asyncio.get_running_loop().call_later(1.0, self._transport.close)


class _Connections(web.Server):
    count = 0

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        self.count += 1
        super().connection_made(handler, transport)

    def connection_lost(self, handler: web.RequestHandler, exc: BaseException | None = None) -> None:
        self.count -= 1
        super().connection_lost(handler, exc)


class Server:
    def __init__(self, current: Current, proxy: Proxy, own_routes: OwnRoutes, traffic: Traffic) -> None:
        self.held = 0
        self._held_bytes = 0
        self._current = current
        self._proxy = proxy
        self._own_routes = own_routes
        self._traffic = traffic
        self._listeners: list[asyncio.Server] = []
        self._winding_down = False
        self._busy: set[web.RequestHandler] = set()
        # aiohttp would log the offending line of a malformed request, which may hold a credential.
        logging.getLogger("aiohttp.server").addFilter(
            lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))
        )
        self._connections = _Connections(
            self._handle,
            access_log=None,
            auto_decompress=False,
            keepalive_timeout=IDLE_SECONDS,
            lingering_time=2.0,
            max_headers=MOST_HEADERS,
            max_line_size=LONGEST_LINE,
            max_field_size=LONGEST_LINE,
        )

    async def listen(self, listener: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        self._listeners.append(await loop.create_server(self._accept, sock=listener, backlog=BACKLOG))

    async def hand_over(self, grace: float) -> None:
        """Leaves new connections in the kernel for the next daemon. Open ones get one more answer."""
        self._stop_accepting()
        deadline = time.monotonic() + grace
        await asyncio.sleep(0.01)  # For those accepted a moment ago.
        while self._connections.count and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        for connection in self._connections.connections:
            if connection not in self._busy:
                connection.force_close()

    async def close(self, timeout: float) -> None:
        self._stop_accepting()
        self._connections.pre_shutdown()
        await self._connections.shutdown(timeout)

    def _stop_accepting(self) -> None:
        self._winding_down = True
        for listener in self._listeners:
            listener.close()

    def _accept(self) -> asyncio.Protocol:
        limit = self._current.settings.supervisor.limits.connections
        if self._connections.count < limit:
            return self._connections()
        turned = _Turned(503, "TOO_MANY_CONNECTIONS", f"{limit} connections are open, which is limits.connections.")
        self._traffic.refusals[turned.code] += 1
        return _Full(turned.answer)

    async def _handle(self, incoming: web.BaseRequest) -> web.StreamResponse:
        self._busy.add(incoming.protocol)
        try:
            answer = await self._answer(incoming)
        except _Turned as turned:
            self._traffic.refusals[turned.code] += 1
            return _Verbatim(turned.answer, keep_alive=False)
        finally:
            self._busy.remove(incoming.protocol)
        if isinstance(answer, Answer):
            return _Verbatim(answer, incoming.keep_alive and not self._winding_down)
        return answer

    async def _answer(self, incoming: web.BaseRequest) -> Answer | web.StreamResponse:
        request = self._read_head(incoming)
        size = _announced_size(incoming)
        if request.target.startswith(("/_supervisor", "/health")) and _is_ours(request.path):
            return await self._own_routes(incoming, await _with_body(request, incoming) if size else request)

        limits = self._current.settings.supervisor.limits
        if self.held >= limits.held_requests or self._held_bytes + size > limits.held_bytes:
            raise _Turned(503, "TOO_MANY_REQUESTS", "Too many requests are waiting for Cortex. Try again shortly.")
        self.held += 1
        self._held_bytes += size
        try:
            if size:
                request = await _with_body(request, incoming)
                self._held_bytes -= size - len(request.body)  # A chunked body was booked at the limit.
                size = len(request.body)
            return await self._proxy.answer(request, _client(incoming))
        finally:
            self.held -= 1
            self._held_bytes -= size

    def _read_head(self, incoming: web.BaseRequest) -> Request:
        settings, headers = self._current.settings, incoming.headers
        for name in ("Host", "Origin"):
            for value in headers.getall(name, ()):
                if not is_allowed(value, settings.cortex.host, settings.supervisor.allowed_hosts):
                    message = f"This {name} is not allowed. If it is yours, add its name to supervisor.allowedHosts."
                    raise _Turned(403, "FORBIDDEN", message)
        connection = ",".join(headers.getall("Connection", ())).encode(errors="replace")
        lines = end_to_end(incoming.raw_headers, connection)
        if len(lines) > HEADER_BYTES:
            raise _Turned(431, "HEADERS_TOO_LARGE", f"The headers are larger than {HEADER_BYTES} bytes.")
        if "Host" not in headers:
            lines += b"host: localhost\r\n"
        target = incoming.raw_path
        if not target.startswith("/"):
            target = incoming.rel_url.raw_path_qs
        if not target.startswith("/") or not target.isascii() or "#" in target:
            raise _Turned(
                400, "INVALID_INPUT", "The target must be a path in ASCII, with no #. Percent-encode the rest."
            )
        return Request(incoming.method, target, lines)


def _is_ours(path: str) -> bool:
    return path in ("/health", "/_supervisor") or path.startswith("/_supervisor/")


def _client(incoming: web.BaseRequest) -> Client:
    address = incoming.remote
    return Client(
        lambda: incoming.transport is None,
        address if address and not is_loopback(address) else None,
        incoming.headers.get(FALLBACK_HEADER, "").lower() != "off",
    )


def _too_large() -> _Turned:
    return _Turned(413, "PAYLOAD_TOO_LARGE", f"The body is larger than Cortex's limit of {BODY_LIMIT} bytes.")


def _announced_size(incoming: web.BaseRequest) -> int:
    if not incoming.body_exists:
        return 0
    size = incoming.content_length
    if size is None:
        return BODY_LIMIT
    if size > BODY_LIMIT:
        raise _too_large()
    return size


async def _with_body(request: Request, incoming: web.BaseRequest) -> Request:
    stream = incoming.content
    if stream.is_eof() and stream.total_bytes <= BODY_LIMIT and not stream.exception():
        return request._replace(body=stream.read_nowait())
    if incoming.headers.get("Expect", "").lower() == "100-continue":
        with suppress(ConnectionError):
            await incoming.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in stream.iter_any():
                body += chunk
                if len(body) > BODY_LIMIT:
                    raise _too_large()
    except TimeoutError:
        raise _Turned(408, "BODY_TIMEOUT", f"The body did not arrive within {BODY_SECONDS:g} s.") from None
    except (ConnectionError, HttpProcessingError, web.RequestPayloadError):
        raise _Turned(400, "INVALID_INPUT", "The body is incomplete or wrongly framed.") from None
    return request._replace(body=bytes(body))
