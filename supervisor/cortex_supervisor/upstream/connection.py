"""One keep-alive connection to Cortex. It never resends, changes no byte, and knows whether a request was sent."""

import asyncio
import io
import math
import time
from collections.abc import Callable
from typing import Protocol, cast

import httptools

from cortex_supervisor.cortex.messages import NOT_PASSED_ON, Answer, Request, without_named
from cortex_supervisor.policy.allowance import Allowance
from cortex_supervisor.policy.budget import SMALL
from cortex_supervisor.policy.silence import Silence

HEADER_LIMIT = 64 * 1024


class Failure(Exception):
    """An attempt got no answer."""

    sent = True
    """False only if the request provably never arrived."""


class Unsent(Failure):
    sent = False


class Cut(Failure):
    """The connection broke, or carried something that is not HTTP."""


class TooLarge(Failure):
    """The answer is beyond our limit."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class NoRoom(Failure):
    """Other answers take the memory that this one needs."""

    def __init__(self, size: int) -> None:
        super().__init__("too many large answers are waiting to be read by their clients")
        self.size = size


class TimedOut(Failure):
    pass


class GivenUp(TimedOut):
    """We stopped waiting before the timeout, because there is a fallback."""


class Recipient(Protocol):
    """The client's request that an answer is for."""

    def has_room_for(self, size: int) -> bool: ...

    def is_futile(self, silence: Silence) -> bool: ...


OnLate = Callable[["asyncio.Future[Answer]"], None]
"""Is given a future that ends when Cortex is done with a request that nobody waits for any longer."""


class Connection(asyncio.Protocol):
    def __init__(self, allowance: Allowance, on_free: Callable[["Connection"], None]) -> None:
        self.allowance = allowance
        self.closed = False
        self._on_free = on_free
        self._loop = asyncio.get_running_loop()
        self._parser = httptools.HttpResponseParser(self)
        self._waiter: asyncio.Future[Answer] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = self._deadline = self._timeout = math.inf
        self._on_late: OnLate | None = None
        self._recipient: Recipient | None = None
        self._for_head = False
        self._room = self._answer_limit = 0
        self._ends_at_close = False
        self._status = 0

    @property
    def usable(self) -> bool:
        """The loop tells us that a transport is closing only on its next turn."""
        return not (self.closed or self._transport.is_closing())

    @property
    def is_waiting(self) -> bool:
        """For the first byte of an answer."""
        return self._waiter is not None and not self._status

    def exchange(
        self, request: Request, timeout: float, answer_limit: int, on_late: OnLate | None, recipient: Recipient | None
    ) -> "asyncio.Future[Answer]":
        """With `on_late`, a timeout leaves the connection open: Cortex finishes a write even if we hang up."""
        self._for_head = request.method == "HEAD"
        self._room = answer_limit + HEADER_LIMIT
        self._answer_limit, self._recipient, self._status = answer_limit, recipient, 0
        self._waiter = waiter = self._loop.create_future()
        self._timeout, self._on_late, self._deadline = timeout, on_late, time.monotonic() + timeout
        # A timer for each request is dear. One that is due soon enough stays, and sets itself again when it fires.
        if self._deadline < self._timer_due:
            self._set_timer()
        self._transport.write(request.encode())
        return waiter

    def stop_waiting(self, waiter: "asyncio.Future[Answer]") -> None:
        if waiter is self._waiter:
            self._expire()

    def give_up_if_futile(self, silence: Silence) -> None:
        if self._recipient and self._recipient.is_futile(silence):
            self._expire(GivenUp("it answers nothing" if silence.is_certain else "it has not answered yet"))

    def abort(self, failure: Failure) -> None:
        if not self.closed:
            self.closed = True
            self._cancel_timer()
            self._transport.close() if self._waiter is None else self._transport.abort()
            self._settle(failure)
            self._body = io.BytesIO()
            self._on_free(self)

    def _set_timer(self) -> None:
        self._cancel_timer()
        self._timer = self._loop.call_later(self._deadline - time.monotonic(), self._on_timer)
        self._timer_due = self._deadline

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._timer_due = None, math.inf

    def _on_timer(self) -> None:
        self._cancel_timer()
        if time.monotonic() >= self._deadline:
            self._expire()
        elif self._deadline < math.inf:
            self._set_timer()

    def _expire(self, given_up: GivenUp | None = None) -> None:
        timed_out = given_up or TimedOut(f"no answer within {round(self._timeout, 3):g} s")
        if self._on_late is None:
            self.abort(timed_out)
            return
        self._settle(timed_out)
        self._waiter = late = self._loop.create_future()
        late.add_done_callback(lambda done: done.cancelled() or done.exception())
        self._on_late(late)

    def _settle(self, outcome: Answer | Failure) -> None:
        waiter, self._waiter, self._recipient = self._waiter, None, None
        self._deadline = math.inf
        if waiter is None or waiter.done():
            return
        if isinstance(outcome, Failure):
            waiter.set_exception(outcome)
        else:
            waiter.set_result(outcome)

    # Called by the event loop.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self._waiter is None:
            self.abort(Cut("Cortex sent something that nobody asked for"))
            return
        self._room -= len(data)
        if self._room < 0:
            self.abort(TooLarge(f"the answer is larger than {self._answer_limit} bytes", self._status))
            return
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self.abort(Cut(f"the answer is not valid HTTP ({error})"))

    def connection_lost(self, exc: Exception | None) -> None:
        if exc is None and self._ends_at_close and not self.closed:
            self._finish(reusable=False)
        self.abort(Cut("the connection closed before the answer was complete"))

    # Called by the parser.

    def on_message_begin(self) -> None:
        if self._waiter is None:  # Or the next request would get the rest as its answer.
            self.abort(Cut("Cortex sent something that nobody asked for"))
        self._lines: list[bytes] = []
        self._body = io.BytesIO()  # It gives up its content without a copy.
        self._connection = b""
        self._length: int | None = None
        self._chunked = self._ends_at_close = False
        self._head = b""
        self._status = 0

    def on_header(self, name: bytes, value: bytes) -> None:
        lowered = name.lower()
        if lowered not in NOT_PASSED_ON:
            self._lines.append(b"%b: %b\r\n" % (name, value))
            if lowered == b"x-ratelimit-remaining" and value.isdigit():
                self.allowance.observe(int(value))
        elif lowered == b"content-length":
            self._length = int(value)
        elif lowered == b"transfer-encoding":
            self._chunked = True
        elif lowered == b"connection" and value != b"keep-alive":
            self._connection += b"," + value

    def on_headers_complete(self) -> None:
        self._status = self._parser.get_status_code()
        self._head = b"".join(without_named(self._lines, self._connection) if self._connection else self._lines)
        if len(self._head) > HEADER_LIMIT:
            self.abort(TooLarge(f"the answer's headers are larger than {HEADER_LIMIT} bytes", self._status))
        elif self._status >= 200:
            self._ends_at_close = self._length is None and not self._chunked
            if self._for_head:  # The parser cannot be told that no body follows, so it is of no further use.
                self._finish(reusable=False)
            elif self._length and self._length > self._answer_limit:
                self.abort(TooLarge(f"the answer is larger than {self._answer_limit} bytes", self._status))

    def on_body(self, chunk: bytes) -> None:
        before = self._body.tell()
        self._body.write(chunk)
        if before <= SMALL < before + len(chunk) and self._recipient:
            size = self._length or self._answer_limit
            if not self._recipient.has_room_for(size):
                self.abort(NoRoom(size))

    def on_message_complete(self) -> None:
        if self._status >= 200 and self._waiter is not None:
            self._finish(reusable=self._parser.should_keep_alive())

    def _finish(self, *, reusable: bool) -> None:
        body, self._body, self._ends_at_close = self._body.getvalue(), io.BytesIO(), False
        if len(body) > self._answer_limit:
            self.abort(TooLarge(f"the answer is larger than {self._answer_limit} bytes", self._status))
            return
        head_length = self._length if self._for_head else None
        self._settle(Answer(self._status, self._head, body, None, head_length, True))
        if reusable:
            self._on_free(self)
        else:
            self.abort(Cut("not reusable"))
