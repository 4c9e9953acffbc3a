"""Proofs and memory checkpoints. They are never queued, and are kept until Cortex has had ample time to save them."""

import asyncio
import json
import re
import time
from collections import deque
from collections.abc import Callable, Iterator
from datetime import datetime

from cortex_supervisor.cortex import bodies
from cortex_supervisor.cortex.connection import Cut, Failure, TimedOut
from cortex_supervisor.cortex.link import Link, Refusal
from cortex_supervisor.cortex.messages import Answer, Request
from cortex_supervisor.cortex.outcomes import is_fault
from cortex_supervisor.cortex.routes import API, Kind, Route, Store, id_in, lookup, with_id
from cortex_supervisor.journal.aliases import Aliases
from cortex_supervisor.journal.database import Database
from cortex_supervisor.journal.line import Sender
from cortex_supervisor.journal.write import COLUMNS, Write
from cortex_supervisor.policy.delivery import Record
from cortex_supervisor.waiting import Changes

SAVED_AFTER_SECONDS = 60.0

_UUID = re.compile(rb"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_ID_FIELD = {Kind.PROOF: "proof_id", Kind.CHECKPOINT: "checkpointId"}


class Proofs:
    store = Store.PROOFS

    def __init__(
        self, database: Database, changes: Changes, aliases: Aliases, reject: Callable[[Write, str], None]
    ) -> None:
        self.link: Link | None = None
        self.stalled = False
        self._database = database
        self._changes = changes
        self._aliases = aliases
        self._reject = reject
        self._unsaved: deque[tuple[float, int]] = deque()
        self._records: dict[int, Record] = {}

    def has_delivered(self, link: Link, before: int) -> bool:
        return link is self.link

    def detach(self) -> None:
        self.link = None
        self.stalled = False

    def with_latest_ids(self, route: Route, request: Request) -> Request:
        if not self._aliases:
            return request
        if "{id}" in route.path:
            given = id_in(route, request)
            latest = self._aliases.latest(given)
            return request if latest == given else with_id(route, request, latest)
        if route.path == f"{API}/proofs/verify/batch":
            body = _UUID.sub(lambda given: self._aliases.latest(given[0].decode()).encode(), request.body)
            return request._replace(body=body)
        return request

    def record(self, route: Route, request: Request, answer: Answer, link: Link) -> None:
        """Notes what Cortex took. A proof whose outcome is unknown is never resent, so nothing is noted before."""
        if route.kind is Kind.DELETE_PROOF:
            deleted = id_in(route, request)
            self._database.note("DELETE FROM writes WHERE id = ? AND id != '' AND store = 'proofs'", deleted)
            self._aliases.drop({deleted})
            taken = [(request, deleted)]
        else:
            taken = list(_submitted(route, request, answer))
        for single, proof_id in taken if link.recoverable else ():
            write = Write(self._database.take_seq(), lookup(single.method, single.path), single, proof_id)
            self._database.note_delivered(write)
            self._unsaved.append((time.monotonic(), write.seq))
        self._changes.notify()

    async def recover(self, sender: Sender) -> int:
        self._unsaved.clear()
        if not sender.link.recoverable:
            return 0
        await self._database.settle()
        kept = "store = 'proofs' AND state != 'rejected'"
        rows = await self._database.read(f"SELECT seq, id FROM writes WHERE {kept} ORDER BY seq")
        known = {proof_id for _, proof_id in rows}
        resent = 0
        for seq, _ in rows:
            for row in await self._database.read(f"SELECT {COLUMNS} FROM writes WHERE seq = ?", seq):
                resent += await self._restore(Write.from_row(row), sender, known)
        return resent

    async def tend(self, link: Link) -> None:
        while True:
            await self._changes.until(lambda: self._unsaved)
            await asyncio.sleep(max(1.0, self._unsaved[0][0] + SAVED_AFTER_SECONDS - time.monotonic()))
            saved = []
            while self._unsaved and time.monotonic() - self._unsaved[0][0] >= SAVED_AFTER_SECONDS:
                saved.append(self._unsaved.popleft()[1])
            self._database.remove(saved)

    async def _restore(self, write: Write, sender: Sender, known: set[str]) -> bool:
        """Whether it had to be sent again. One that keeps failing is rejected, since every proof route waits for it."""
        link = sender.link
        record = self._records.setdefault(write.seq, Record(failures_alone=0))
        if record.verdict:
            return self._give_up(write, record.verdict)
        answer = await sender.send(link.own_request("GET", f"{API}/proofs/{write.id}"))
        is_lost = answer.ok if write.route.kind is Kind.DELETE_PROOF else answer.status == 404
        if is_lost:
            try:
                answer = await self._resend(write, sender, known)
            except Failure:
                await link.is_dead()
                raise
            finally:
                record.deaths += link.fault is not None
        if is_fault(write.route, answer):
            record.failed(answer.describe(), sent=True)
            raise Refusal(write.request, answer)
        if not answer.ok and (answer.status != 404 or write.route.kind is not Kind.DELETE_PROOF):
            return self._give_up(write, answer.describe())
        del self._records[write.seq]
        self._unsaved.append((time.monotonic(), write.seq))
        return is_lost

    def _give_up(self, write: Write, why: str) -> bool:
        del self._records[write.seq]
        self._reject(write, why)
        return False

    async def _resend(self, write: Write, sender: Sender, known: set[str]) -> Answer:
        if write.route.kind is Kind.DELETE_PROOF:
            return await sender.send(write.request)
        answer = Answer(200)
        if not (new_id := write.sent_at and await _newcomer(sender.link, write.sent_at, known)):
            self._database.note("UPDATE writes SET sent_at = ? WHERE seq = ?", time.time(), write.seq)
            await self._database.settle()
            try:
                answer = await sender.send(write.request, keep=True)
            except TimedOut as timed_out:
                # Looking would prove nothing while it may still land. The link closes if it never does.
                assert timed_out.late
                answer = await asyncio.shield(timed_out.late)
            if not answer.ok:
                return answer
            if not isinstance(new_id := answer.fields().get(_ID_FIELD[write.route.kind]), str):
                raise Cut("its answer names no id")
        known.add(new_id)
        self._aliases.rename(write.id, new_id)
        self._database.note("UPDATE writes SET id = ?, sent_at = NULL WHERE seq = ?", new_id, write.seq)
        return answer


async def _newcomer(link: Link, sent_at: float, known: set[str]) -> str | None:
    """The proof that an interrupted resend made, if any. No other is written while we recover."""
    try:
        for proof in (await link.ask("GET", "proofs?limit=1000")).fields()["proofs"]:
            if proof["id"] not in known and datetime.fromisoformat(proof["created_at"]).timestamp() >= sent_at:
                return str(proof["id"])
    except (KeyError, TypeError, ValueError):
        raise Cut("its list of proofs is not of the form that we know") from None
    return None


def _submitted(route: Route, request: Request, answer: Answer) -> Iterator[tuple[Request, str]]:
    """Each proof that Cortex stored, as a request of its own, with its id."""
    outcome = answer.fields()
    if route.kind is not Kind.PROOF_BATCH:
        if isinstance(proof_id := outcome.get(_ID_FIELD[route.kind]), str):
            yield request, proof_id
        return
    document = bodies.parse_json(request.content_type, request.body)
    # Cortex also takes an object's fields as an array.
    proofs = document["proofs"] if isinstance(document, dict) else document[0] if isinstance(document, list) else []
    failed = {failure["index"] for failure in outcome.get("failed", ())}
    stored = (proof for index, proof in enumerate(proofs) if index not in failed)
    for proof, proof_id in zip(stored, outcome.get("successful", ()), strict=False):
        body = json.dumps(proof, separators=(",", ":"), ensure_ascii=False).encode()
        yield request._replace(target=f"{API}/proofs", body=body), proof_id
