"""`Idempotency-Key`: a write repeated with the same key stores nothing more, and gets the first one's result."""

import re
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from blake3 import blake3

from cortex_supervisor.cortex.bodies import InvalidBody
from cortex_supervisor.cortex.messages import JSON_HEADER, KEY_HEADER, Answer, Key, Request
from cortex_supervisor.cortex.outcomes import was_already_done
from cortex_supervisor.cortex.receipts import first_answer, queued_answer
from cortex_supervisor.cortex.routes import Kind, Route, Store, lookup
from cortex_supervisor.journal.commits import JournalError
from cortex_supervisor.journal.journal import Journal
from cortex_supervisor.journal.keys import Use
from cortex_supervisor.journal.states import IN_QUEUE, WriteState
from cortex_supervisor.proxy.proxy import Proxy
from cortex_supervisor.waiting import Watch

LONGEST_KEY = 255
LONGEST_WAIT = 90.0
LONGEST_ECHO = 1024
"""A longer answer that only repeats its request is not kept, but made again."""

_LINE = re.compile(rb"^idempotency-key:.*\n", re.IGNORECASE | re.MULTILINE)
_QUOTED = re.compile(r'"((?:[ !#-\[\]-~]|\\["\\])*)"(?:;.*)?')
_UNSETTLED = Answer.error(
    504,
    "OUTCOME_UNKNOWN",
    "The request may have taken effect. Repeat it with the same key for its result.",
    "unavailable",
)
_OUTCOME_UNKNOWN = Answer.error(
    504, "OUTCOME_UNKNOWN", "The first request with this key may have taken effect, and there is no way to tell."
)


class Idempotency:
    def __init__(self, journal: Journal, watch: Watch, proxy: Proxy) -> None:
        self._receipt = proxy.receipt
        self._journal = journal
        self._keys = journal.keys
        self._watch = watch

    async def answer(
        self, request: Request, given: Sequence[str], scope: str, send: Callable[[Request], Awaitable[Answer]]
    ) -> Answer:
        """`given` has the header's values, and `scope` is the name of a remote client, whose keys are its own."""
        request, route = request._replace(headers=_LINE.sub(b"", request.headers)), lookup(request.method, request.path)
        if route.kind is Kind.READ:
            return await send(request)
        try:
            key = _key(given, scope, request)
            if not await self._watch.until(lambda: key.digest not in self._keys.busy, LONGEST_WAIT):
                return Answer.error(409, "KEY_IN_USE", "The first request with this key is still under way. Try again.")
            self._keys.hold(key)
            try:
                return await self._once(route, request, key, send)
            finally:
                self._keys.release(key)
                self._watch.notify()
        except InvalidBody as invalid:
            return Answer.error(invalid.status, invalid.code, invalid.message)
        except JournalError as error:
            return Answer.error(507, error.code, f"The write was not accepted: {error}.", "unavailable")

    async def _once(
        self, route: Route, request: Request, key: Key, send: Callable[[Request], Awaitable[Answer]]
    ) -> Answer:
        first = await self._keys.find(key)
        if first and first.fingerprint != key.fingerprint:
            message = f"This {KEY_HEADER} was used for another request. Give each request a key of its own."
            return Answer.error(422, "KEY_REUSED", message)
        if first and (first.status or first.seq):
            answer = await self._as_it_was(route, request, first)
            return answer.with_header("Idempotent-Replayed", "true")
        if has_no_row := not route.repeatable and route.store is not Store.PROOFS and route.kind is not Kind.REMEMBER:
            if first:
                return _OUTCOME_UNKNOWN
            self._journal.file.begin_key(key)
            await self._journal.file.settle()
        answer = await send(request._replace(key=key._replace(tried_at=first.at if first else None)))
        if answer.ok or was_already_done(route, answer):
            is_echo = route.kind in (Kind.TRIPLE, Kind.BATCH)
            self._keys.finish(key, answer, with_body=not is_echo or len(answer.body) <= LONGEST_ECHO)
        elif answer.status < 500 or (has_no_row and answer.status in (503, 507)):  # It has had no effect.
            if not first:
                self._journal.file.drop_key(key)
        elif answer.status != 504 and (kept := await self._keys.find(key)) and kept.seq:
            answer = _UNSETTLED
        await self._journal.file.settle_if_possible()
        return answer

    async def _as_it_was(self, route: Route, request: Request, first: Use) -> Answer:
        if first.status and first.body is not None:
            return Answer(first.status, JSON_HEADER if first.body else b"", first.body.encode(), first.fallback)
        was_queued = first.status == 202 if first.status else self._is_queued(first)
        make = queued_answer if was_queued else first_answer
        return await self._receipt(route, request, partial(make, memory_id=first.id))

    def _is_queued(self, first: Use) -> bool:
        """One that Cortex has rejected counts too, as it does for any client that was told 202."""
        return any(queue.ledger[first.seq or 0] in (*IN_QUEUE, WriteState.REJECTED) for queue in self._journal.queues)


def _key(given: Sequence[str], scope: str, request: Request) -> Key:
    """The draft has the value in quotes, and most clients leave them off. Both name the same key."""
    text = given[0].strip()
    if quoted := _QUOTED.fullmatch(text):
        text = re.sub(r"\\(.)", r"\1", quoted[1])
    is_well_formed = quoted or not text.startswith('"')
    if given[1:] or not (is_well_formed and 0 < len(text) <= LONGEST_KEY and text.isascii() and text.isprintable()):
        message = f"Send one {KEY_HEADER} of 1 to {LONGEST_KEY} printable ASCII characters, such as a UUID."
        raise InvalidBody(400, "INVALID_INPUT", message)
    fingerprint = blake3(f"{request.method} {request.target}\n".encode() + request.body).hexdigest(16)
    return Key(blake3(f"{scope}\n{text}".encode()).hexdigest(16), fingerprint)
