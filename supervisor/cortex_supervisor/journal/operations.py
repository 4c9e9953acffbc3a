"""A client's request, as the journal sees it: when it may go, and what is recorded around it."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from functools import partial

from cortex_supervisor.cortex.messages import Answer, Key, Request
from cortex_supervisor.cortex.outcomes import has_unknown_effect, was_already_done
from cortex_supervisor.cortex.receipts import first_answer
from cortex_supervisor.cortex.routes import Kind, Route
from cortex_supervisor.journal.commits import JournalError
from cortex_supervisor.journal.file import JournalFile
from cortex_supervisor.journal.keys import Keys
from cortex_supervisor.journal.lost_proofs import LostProofs
from cortex_supervisor.journal.memory_queue import MemoryQueue
from cortex_supervisor.journal.proof_queue import ProofQueue
from cortex_supervisor.journal.queue import WriteQueue
from cortex_supervisor.journal.states import UNACKNOWLEDGED, WriteState
from cortex_supervisor.journal.subjects import queued_with_subjects
from cortex_supervisor.journal.triple_queue import TripleQueue
from cortex_supervisor.journal.write import Write
from cortex_supervisor.settings.current import Current
from cortex_supervisor.upstream.connection import Cut, Failure
from cortex_supervisor.upstream.pool import Pool, Sender
from cortex_supervisor.waiting import parsing


class JournalFull(JournalError):
    code = "JOURNAL_FULL"


class Limits:
    def __init__(self, current: Current, file: JournalFile, count_writes: Callable[[], int]) -> None:
        self._current = current
        self._file = file
        self._count_writes = count_writes

    @property
    def full(self) -> bool:
        return self._has_too_many() or self._file.size >= self._current.settings.supervisor.journal.max_bytes

    def check(self, *, already_on_disk: bool = False) -> None:
        """The write that takes the file past its size is kept, or the journal would refuse without ever being full."""
        if self._has_too_many() if already_on_disk else self.full:
            raise JournalFull("the journal is full")

    def _has_too_many(self) -> bool:
        return self._count_writes() >= self._current.settings.supervisor.journal.max_writes


class Operation:
    """For a request that stores nothing. It waits for the writes acknowledged before it, so that it sees them."""

    can_be_settled = False
    """Whether we can find out, after our child's death, if the request had landed."""

    def __init__(self, route: Route, request: Request, behind: WriteQueue | None) -> None:
        self.route = route
        self.request = request
        self._behind = behind
        self._place = behind.file.next_seq if behind else 0

    def is_turn(self) -> bool:
        return self._behind is None or self._behind.has_delivered(max(self._place, self._behind.last_resent + 1))

    @property
    def may_go_early(self) -> bool:
        """A Cortex that has not been checked may have lost anything, so its answers are worse than stale."""
        return not self.awaits_recovery or self.is_stuck

    @property
    def awaits_recovery(self) -> bool:
        return self._behind is not None and not self._behind.ready

    @property
    def is_stuck(self) -> bool:
        return self._behind is not None and self._behind.stalled

    def send(self, sender: Sender) -> Awaitable[Answer]:
        return sender.send(self.request)

    async def answered(self, answer: Answer, pool: Pool) -> Answer:
        """Cortex has done or refused it, and the client is about to be told."""
        return answer

    async def enqueue(self, deaths: int) -> Answer | None:
        """Takes the request over from its client, if it is of a kind that can wait."""
        return None

    async def give_up(self) -> None:
        """The client is about to get an error, so the request must never be replayed."""

    def close(self) -> None:
        """Called whatever happens."""


class UnknownOperation(Operation):
    """For a route that we do not know, which may change anything."""

    def __init__(self, route: Route, request: Request, triples: TripleQueue) -> None:
        super().__init__(route, request, None)
        self._triples = triples

    async def answered(self, answer: Answer, pool: Pool) -> Answer:
        if has_unknown_effect(self.route, answer):
            self._triples.note_unknown_effect()
            await self._triples.file.settle_if_possible()
        return answer


class ProofOperation(Operation):
    def __init__(self, route: Route, request: Request, proofs: ProofQueue, keys: Keys) -> None:
        super().__init__(route, request, proofs)
        self._proofs = proofs
        self._keys = keys
        self._sent = request

    def is_turn(self) -> bool:
        return self._proofs.has_delivered(self._proofs.file.next_seq)

    async def send(self, sender: Sender) -> Answer:
        if self.route.kind is not Kind.READ:
            self._proofs.file.check_writable()
        self._sent = self._proofs.with_latest_ids(self.route, self.request)
        key = self.request.key
        if key and self.route.kind is Kind.DELETE_PROOF:  # So that a repeat knows that a 404 may be this one's work.
            self._proofs.file.begin_key(key)
            await self._proofs.file.settle()
        if key is None or self.route.repeatable:
            return await self._proofs.ask(self.route, self._sent, sender)
        lost = LostProofs(self.route, self._sent, self._proofs, sender.pool)
        if landed := await lost.find(key):
            return landed
        self._proofs.file.begin_key(key._replace(tried_at=None), lost.likeness)
        await self._proofs.file.settle()
        return await sender.send(self._sent, partial(self._runs_late, key, sender.pool))

    async def answered(self, answer: Answer, pool: Pool) -> Answer:
        if answer.ok and self.route.kind is not Kind.READ:
            self._record(answer, pool)
            try:
                await self._proofs.file.settle()
            except JournalError as error:
                message = f"Cortex took it, but may yet lose it: {error}."
                return Answer.error(504, "OUTCOME_UNKNOWN", message, "unavailable")
        return answer

    def _record(self, answer: Answer, pool: Pool) -> None:
        self._proofs.record(self.route, self._sent._replace(key=None), answer, pool)
        if key := self.request.key:
            self._keys.finish(key, answer)

    def _runs_late(self, key: Key, pool: Pool, late: "asyncio.Future[Answer]") -> None:
        """A repeat with this key waits for Cortex's answer to the first."""

        def ended(_: object) -> None:
            if not (late.cancelled() or late.exception()) and late.result().ok:
                self._record(late.result(), pool)
            self._keys.release(key)
            self._proofs.watch.notify()

        self._keys.hold(key)
        late.add_done_callback(ended)


class _Ordered(Operation):
    def __init__(self, route: Route, request: Request, queue: WriteQueue, entry_id: str = "") -> None:
        super().__init__(route, request, queue)
        self._queue = queue
        self._write = Write(queue.file.take_seq(), route, request, entry_id)
        queue.join(self._write)

    def is_turn(self) -> bool:
        return self._queue.is_turn_of(self._write)

    def close(self) -> None:
        self._queue.leave(self._write)


class BarrierOperation(_Ordered):
    """For a stored write that cannot be replayed. Cortex saves it, and all before it, before the client is told."""

    _queue: TripleQueue

    async def send(self, sender: Sender) -> Answer:
        queue = self._queue
        queue.file.check_writable()
        answer = await queue.send(self._write, self.request, sender)
        is_sandbox = self.route.path.endswith("/sandbox/{id}") and not sender.pool.is_foreign
        prefix = answer.fields().get("namespace") if is_sandbox and answer.ok else None
        is_unknown = has_unknown_effect(self.route, answer)
        try:
            if is_unknown and not isinstance(prefix, str):
                queue.note_unknown_effect()
            if answer.ok and sender.pool.recoverable:
                await queue.flush(sender.pool)
            if isinstance(prefix, str):
                queue.feed.clear(self._write, prefix)
            if answer.ok and sender.pool.recoverable:
                # The rows of earlier writes must be gone, or a kill would have them replayed over this write.
                await queue.feed.reach()
                await queue.file.settle()
        except (Failure, JournalError) as failure:
            if is_unknown:
                queue.note_unknown_effect()
            raise Cut(f"Cortex took it, but it could not be saved: {failure}") from failure
        return answer


class WriteOperation(_Ordered):
    """For a write that is on disk before it is sent, and that can wait there for Cortex."""

    def __init__(self, route: Route, request: Request, queue: WriteQueue, limits: Limits, entry_id: str = "") -> None:
        super().__init__(route, request, queue, entry_id)
        self._limits = limits

    @property
    def _state(self) -> WriteState:
        return self._queue.ledger[self._write.seq]

    def send(self, sender: Sender) -> Awaitable[Answer]:
        if self._state is WriteState.ARRIVED:
            self._limits.check()
        return self._queue.transmit(self._write, sender)

    async def answered(self, answer: Answer, pool: Pool) -> Answer:
        # A client that stores a triple which is there already has a claim to it too, when another's store is undone.
        if not (answer.ok or (self.route.kind is Kind.TRIPLE and was_already_done(self.route, answer))):
            await self._drop()
        elif self._state in UNACKNOWLEDGED:
            self._queue.delivered([self._write], pool)
        return answer

    async def enqueue(self, deaths: int) -> Answer | None:
        write = self._write
        receipt, subjects = await parsing(self.request.size, queued_with_subjects, self.route, self.request, write.id)
        if self._state is WriteState.ARRIVED:
            self._limits.check()
            await self._queue.put_on_disk(write)
        if self._state not in UNACKNOWLEDGED:  # It was in doubt, and has been found meanwhile.
            await self._queue.file.settle_if_possible()
            return await parsing(self.request.size, first_answer, self.route, self.request, write.id)
        self._limits.check(already_on_disk=True)
        self._queue.enqueue(write, deaths, subjects)
        return receipt

    async def give_up(self) -> None:
        if self.request.key and self._state is WriteState.STORED_IN_DOUBT:
            self._queue.enqueue(self._write, 0)  # Only the queue can find out what a repeat with its key must be told.
        else:
            await self._drop()

    async def _drop(self) -> None:
        if self._state in UNACKNOWLEDGED and self._state is not WriteState.ARRIVED:
            self._queue.drop([self._write.seq])
            if key := self.request.key:
                self._queue.file.begin_key(key)
            await self._queue.file.settle_if_possible()


class RememberOperation(WriteOperation):
    can_be_settled = True
    _queue: MemoryQueue

    def __init__(self, route: Route, request: Request, queue: MemoryQueue, limits: Limits) -> None:
        # Its client gets this id only if it is queued.
        super().__init__(route, request, queue, limits, secrets.token_hex(32))
        self._tried_on: Pool | None = None

    async def send(self, sender: Sender) -> Answer:
        if self._tried_on is sender.pool:  # A resend to the same Cortex: `retryUnsafeWrites`, or it never arrived.
            self._queue.clear([self._write.seq])
        self._tried_on = sender.pool
        return await super().send(sender)

    async def answered(self, answer: Answer, pool: Pool) -> Answer:
        await super().answered(answer, pool)
        await self._queue.file.settle_if_possible()
        return answer
