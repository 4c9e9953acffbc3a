"""One client's connection: HTTP/1.1 in, answers out in order."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import cast

import httptools

from cortex_supervisor.cortex.messages import BODY_LIMIT, Answer
from cortex_supervisor.standin.messages import Request, Response

Serve = Callable[["Connection", Request], Awaitable[None]]


class Connection(asyncio.Protocol):
    def __init__(self, serve: Serve, everyone: set["Connection"]) -> None:
        self._serve = serve
        self._everyone = everyone
        self._parser = httptools.HttpRequestParser(self)
        self._waiting: asyncio.Queue[Request | None] = asyncio.Queue()
        self._open_requests = 0
        self._closing = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._source = (transport.get_extra_info("peername") or [""])[0]
        self._everyone.add(self)
        self._worker = asyncio.create_task(self._serve_in_order())
        self._worker.add_done_callback(lambda _: self._everyone.discard(self))

    def connection_lost(self, exc: Exception | None) -> None:
        # The worker is not cancelled: Cortex finishes a write whose client has gone.
        self._waiting.put_nowait(None)

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade:
            self.close_when_idle()
        except httptools.HttpParserError:
            self.end_with(b"HTTP/1.1 400 Bad Request\r\nconnection: close\r\ncontent-length: 0\r\n\r\n")

    def on_message_begin(self) -> None:
        self._request = Request(self._source)
        self._open_requests += 1

    def on_url(self, part: bytes) -> None:
        self._request.target += part.decode("latin-1")

    def on_header(self, name: bytes, value: bytes) -> None:
        self._request.headers.append((name.decode("latin-1"), value.decode("latin-1")))

    def on_headers_complete(self) -> None:
        self._request.method = self._parser.get_method().decode()
        self._request.keep_alive = self._parser.should_keep_alive()
        if self._request.header("expect").lower() == "100-continue":
            self.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def on_body(self, part: bytes) -> None:
        if len(self._request.body) <= BODY_LIMIT:
            self._request.body += part

    def on_message_complete(self) -> None:
        self._waiting.put_nowait(self._request)

    @property
    def is_open(self) -> bool:
        return not self.transport.is_closing() or self.transport.get_write_buffer_size() > 0

    def send(self, request: Request, response: Response) -> None:
        closes = self._closing or not request.keep_alive
        lines = "".join(f"{name}: {value}\r\n" for name, value in response.headers.items()).encode("latin-1")
        answer = Answer(response.status, lines, b"" if response.status == 204 else response.body)
        self.transport.write(answer.encode(for_head=request.method == "HEAD", connection=b"close" * closes))
        self._open_requests -= 1
        if closes or response.headers.get("connection") == "close":
            self.transport.close()

    def end_with(self, data: bytes) -> None:
        self.transport.write(data)
        self.transport.close()

    def close_when_idle(self) -> None:
        self._closing = True
        if not self._open_requests:
            self.transport.close()

    async def _serve_in_order(self) -> None:
        try:
            while request := await self._waiting.get():
                await self._serve(self, request)
        finally:
            self.transport.close()
