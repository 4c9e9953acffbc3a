"""Writing an answer to a client."""

import asyncio
import time
from email.utils import formatdate
from functools import lru_cache

from aiohttp import HttpVersion11, web
from aiohttp.abc import AbstractStreamWriter

from cortex_supervisor.cortex.messages import Answer
from cortex_supervisor.policy.budget import SMALL, Share

ANSWER_SECONDS = 30.0
_PIECE = 256 * 1024
_SENT = Answer(0)


class Verbatim(web.StreamResponse):
    """Writes an answer as it is. aiohttp's own responses add headers, and cost more than the rest of a request."""

    keep_alive = True

    def __init__(self, answer: Answer, keep_alive: bool, share: Share | None = None) -> None:
        self._share = share
        self._answer = answer if answer.relayed else dated(answer)
        self.keep_alive = keep_alive

    async def prepare(self, request: web.BaseRequest) -> AbstractStreamWriter | None:
        implied = self.keep_alive and request.version == HttpVersion11
        connection = b"" if implied else b"keep-alive" if self.keep_alive else b"close"
        for_head = request.method == "HEAD"
        is_large = len(self._answer.body) > SMALL and not for_head
        try:
            _transport(request).write(self._answer.encode(for_head=for_head or is_large, connection=connection))
            if is_large or request.protocol.writing_paused:
                await self._write_slowly(request, len(self._answer.body) if is_large else 0)
        finally:
            self._answer = _SENT
            if self._share and self._share.size:
                self._share.resize(0)
        return None

    async def write_eof(self, data: bytes = b"") -> None:
        pass

    async def _write_slowly(self, request: web.BaseRequest, size: int) -> None:
        """As fast as the client reads. The body is in no local variable, where an exception would keep it alive."""
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                await request.writer.drain()
                for at in range(0, size, _PIECE):
                    _transport(request).write(self._answer.body[at : at + _PIECE])
                    await request.writer.drain()
        except TimeoutError:
            _transport(request).abort()
            raise ConnectionResetError("the client does not read its answer") from None


def _transport(request: web.BaseRequest) -> asyncio.Transport:
    if (transport := request.transport) is None or transport.is_closing():
        raise ConnectionResetError("the client has left")
    return transport


def dated(answer: Answer) -> Answer:
    if b"\ndate:" in b"\n" + answer.headers.lower():  # It was made from one of Cortex's.
        return answer
    return answer._replace(headers=answer.headers + _date_header(int(time.time())))


@lru_cache(maxsize=1)
def _date_header(second: int) -> bytes:
    return f"date: {formatdate(second, usegmt=True)}\r\n".encode()
