"""One client's connection: it reads requests in turn, within limits, and writes answers as they are."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from email.utils import formatdate
from functools import lru_cache
from typing import cast

import httptools
import structlog

from cortex_supervisor.cortex.messages import Answer
from cortex_supervisor.policy.budget import SMALL
from cortex_supervisor.proxy.incoming import HEADER_BYTES, LONGEST_TARGET, Incoming, TurnedAway, too_large

log = structlog.get_logger()

IDLE_SECONDS = 75.0
BODY_SECONDS = ANSWER_SECONDS = 30.0
LINGER_SECONDS = 2.0
_PARSED_AT_ONCE = 16 * 1024  # Bounds the requests that a client can have waiting by sending them back to back.
_WRITTEN_AT_ONCE = 256 * 1024
_LONGEST_HEAD = LONGEST_TARGET + HEADER_BYTES + _PARSED_AT_ONCE


class ClientConnection(asyncio.Protocol):
    """Its one task does all the work. The loop's callbacks only keep bytes and wake it."""

    transport: asyncio.Transport
    task: "asyncio.Task[None] | None" = None

    def __init__(
        self,
        handle: Callable[["ClientConnection", Incoming], Awaitable[None]],
        on_lost: Callable[["ClientConnection"], None],
    ) -> None:
        """`handle` ends each request with `send`, or closes the transport. It runs on if the client leaves."""
        self._handle = handle
        self._on_lost = on_lost
        self._loop = asyncio.get_running_loop()
        self._parser = httptools.HttpRequestParser(self)
        self._received = b""
        self._waiting = deque[Incoming]()
        self._fault: TurnedAway | None = None
        self._bytes_in_parser = 0
        self._news: asyncio.Future[None] | None = None
        self._idle_since = time.monotonic()
        self._is_lost = self._is_reading_paused = self._is_writing_paused = False

    def is_gone(self) -> bool:
        return self._is_lost or self.transport.is_closing()

    def close_if_idle(self) -> None:
        if self.task and self._idle_since < math.inf:
            self._received = b""
            self.transport.close()
            self._wake()  # With TLS, the connection is lost only once the client has replied.

    async def read_body(self, incoming: Incoming, limit: int) -> bytes:
        if not incoming.is_complete:
            if not incoming.is_http_1_0 and incoming.header(b"expect").lower() == "100-continue":
                self._write(b"HTTP/1.1 100 Continue\r\n\r\n")
            try:
                async with asyncio.timeout(BODY_SECONDS):
                    while not incoming.is_complete and len(incoming.body) <= limit:
                        await self._parse_more()
            except TimeoutError:
                raise TurnedAway(408, "BODY_TIMEOUT", f"The body did not arrive within {BODY_SECONDS:g} s.") from None
            except EOFError:
                raise TurnedAway(400, "INVALID_INPUT", "The body is incomplete.") from None
        if len(incoming.body) > limit:
            raise too_large(limit)
        body = bytes(incoming.body)
        incoming.body.clear()
        return body

    async def send(self, answer: Answer, incoming: Incoming | None = None, keep_alive: bool = False) -> None:
        """Returns once the kernel has all but a small rest of the answer, or the client is gone."""
        is_read = incoming is not None and incoming.is_complete
        keep_alive = keep_alive and is_read
        connection = b"close" if not keep_alive else b"keep-alive" if incoming and incoming.is_http_1_0 else b""
        for_head = incoming is not None and incoming.method == "HEAD"
        is_large = len(answer.body) > SMALL and not for_head
        answer = answer if answer.relayed else dated(answer)
        self._write(answer.encode(for_head=for_head or is_large, connection=connection))
        if is_large or self._is_writing_paused:
            await self._write_slowly(answer.body if is_large else b"")
        if not keep_alive:
            if not is_read or self._received or self._waiting:
                await self._linger()
            self.transport.close()

    async def _serve(self) -> None:
        try:
            while True:
                while not self._waiting:
                    await self._parse_more()
                self._idle_since = math.inf
                await self._handle(self, self._waiting.popleft())
                if self._waiting:  # Our own answers need no wait, so a run of them would keep other clients out.
                    await asyncio.sleep(0)
                if self.is_gone():
                    break
                self._idle_since = time.monotonic()
        except EOFError:
            pass
        except TurnedAway as turned:
            await self.send(turned.answer)
        except Exception:
            log.exception("a request could not be handled")
            await self.send(Answer.error(500, "INTERNAL_ERROR", "The supervisor failed. See `cortex-supervisor logs`."))
        finally:
            self._idle_since = time.monotonic()
            self.transport.close()
            del self._parser, self._fault  # Both refer back to us, which would leave our buffers to the collector.

    # Reading.

    async def _parse_more(self) -> None:
        """Raises EOFError if the client has left. A fault is raised only after the requests before it are answered."""
        if self._fault:
            raise self._fault
        while not self._received:
            if self.is_gone():
                raise EOFError
            await self._until_woken()
        piece, self._received = self._received[:_PARSED_AT_ONCE], self._received[_PARSED_AT_ONCE:]
        self._bytes_in_parser += len(piece)
        if self._is_reading_paused and not self._received:
            self._resume_reading()
        try:
            self._parser.feed_data(piece)
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(piece[upgrade.args[0] :])
        except httptools.HttpParserError as error:  # Its text names the fault, and quotes nothing of the request.
            self._fault = TurnedAway(400, "INVALID_INPUT", f"The request is not valid HTTP: {error}.")
        if self._bytes_in_parser > _LONGEST_HEAD:
            self._fault = TurnedAway(431, "HEADERS_TOO_LARGE", "The target and the headers are too large.")

    def _resume_reading(self) -> None:
        """Only a connection that is being read shows that its client has left."""
        if self._is_reading_paused and not self.is_gone():
            self._is_reading_paused = False
            self.transport.resume_reading()

    def _decline_upgrade(self, rest: bytes) -> None:
        """The parser stops at an offer of another protocol, before the body. A new one reads the request without it."""
        if (offer := self._waiting.pop()).method != "CONNECT" and offer.header(b"upgrade"):
            self._parser = httptools.HttpRequestParser(self)
            self._received = offer.head_without(b"upgrade") + rest + self._received
        else:
            self._fault = TurnedAway(400, "INVALID_INPUT", "This port speaks only HTTP.")

    async def _linger(self) -> None:
        """To close with input unread would reset the connection, and the client might lose its answer."""
        if self.transport.can_write_eof() and not self.is_gone():  # Not with TLS.
            self.transport.write_eof()
        with suppress(TimeoutError):
            async with asyncio.timeout(LINGER_SECONDS):
                while not self._is_lost:
                    self._received = b""
                    self._resume_reading()
                    await self._until_woken()

    # Writing.

    def _write(self, data: bytes) -> None:
        if not self.is_gone():
            self.transport.write(data)

    async def _write_slowly(self, body: bytes) -> None:
        """As fast as the client reads, so that the transport holds no second copy of a large body."""
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                for at in range(0, len(body) or 1, _WRITTEN_AT_ONCE):
                    self._write(body[at : at + _WRITTEN_AT_ONCE])
                    while self._is_writing_paused and not self._is_lost:
                        await self._until_woken()
        except TimeoutError:
            self.transport.abort()

    def _drop_if_idle(self) -> None:
        """One timer that sets itself again is cheaper than one for each request."""
        left = min(self._idle_since + IDLE_SECONDS - time.monotonic(), IDLE_SECONDS)
        if left > 0:
            self._idle_timer = self._loop.call_later(left, self._drop_if_idle)
        else:
            self.transport.abort()

    def _until_woken(self) -> "asyncio.Future[None]":
        self._news = self._loop.create_future()
        return self._news

    def _wake(self) -> None:
        if self._news and not self._news.done():
            self._news.set_result(None)

    # Called by the event loop.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._idle_timer = self._loop.call_later(IDLE_SECONDS, self._drop_if_idle)
        self.task = self._loop.create_task(self._serve())

    def data_received(self, data: bytes) -> None:
        self._received += data
        if len(self._received) > _PARSED_AT_ONCE and not self._is_reading_paused:
            self._is_reading_paused = True
            self.transport.pause_reading()
        self._wake()

    def pause_writing(self) -> None:
        self._is_writing_paused = True

    def resume_writing(self) -> None:
        self._is_writing_paused = False
        self._wake()

    def connection_lost(self, exc: Exception | None) -> None:
        self._is_lost = True
        self._idle_timer.cancel()
        self._wake()
        self._on_lost(self)

    # Called by the parser.

    def on_message_begin(self) -> None:
        self._target = b""
        self._headers: list[tuple[bytes, bytes]] = []

    def on_url(self, part: bytes) -> None:
        self._target += part

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers.append((name, value))

    def on_headers_complete(self) -> None:
        parser, self._bytes_in_parser = self._parser, 0
        self._latest = Incoming(
            parser.get_method().decode(),
            self._target.decode("latin-1"),
            tuple(self._headers),
            parser.get_http_version() == "1.0",
            parser.should_keep_alive(),
            bytearray(),
        )
        self._waiting.append(self._latest)

    def on_body(self, part: bytes) -> None:
        self._bytes_in_parser = 0
        self._latest.body += part

    def on_message_complete(self) -> None:
        self._latest.is_complete = True


def dated(answer: Answer) -> Answer:
    if b"\ndate:" in b"\n" + answer.headers.lower():  # It was made from one of Cortex's.
        return answer
    return answer._replace(headers=answer.headers + _date_header(int(time.time())))


@lru_cache(maxsize=1)
def _date_header(second: int) -> bytes:
    return f"date: {formatdate(second, usegmt=True)}\r\n".encode()
