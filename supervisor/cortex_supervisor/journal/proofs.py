"""Proofs and memory checkpoints. They are never queued, and are kept until Cortex has had ample time to save them."""

import asyncio
import json
import re
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from datetime import datetime

from cortex_supervisor.cortex import bodies
from cortex_supervisor.cortex.connection import Cut, TimedOut
from cortex_supervisor.cortex.link import Link, Refusal
from cortex_supervisor.cortex.messages import Answer, Request
from cortex_supervisor.cortex.outcomes import is_fault
from cortex_supervisor.cortex.routes import API, Kind, Route, Store, id_in, lookup, with_id
from cortex_supervisor.journal.aliases import Aliases
from cortex_supervisor.journal.database import Database
from cortex_supervisor.journal.line import Sender
from cortex_supervisor.journal.write import COLUMNS, Write
from cortex_supervisor.waiting import Changes

SAVED_AFTER_SECONDS = 60.0
FAULTS_BEFORE_REJECTION = 8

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
        self._faults: Counter[int] = Counter()
        self._late: asyncio.Future[Answer] | None = None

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
        """Whether it had to be sent again."""
        question = sender.link.own_request("GET", f"{API}/proofs/{write.id}")
        found = await sender.send(question)
        if not found.ok and found.status != 404:
            raise Refusal(question, found)
        as_it_should_be = found.ok != (write.route.kind is Kind.DELETE_PROOF)
        if not as_it_should_be:
            refusal = await self._resend(write, sender, known)
            if refusal:
                self._faults[write.seq] += 1
                if is_fault(write.route, refusal) and self._faults[write.seq] < FAULTS_BEFORE_REJECTION:
                    raise Refusal(write.request, refusal)
                del self._faults[write.seq]
                self._reject(write, refusal.describe())
                return False
        self._unsaved.append((time.monotonic(), write.seq))
        return not as_it_should_be

    async def _resend(self, write: Write, sender: Sender, known: set[str]) -> Answer | None:
        """Cortex's answer if it refuses."""
        if write.route.kind is Kind.DELETE_PROOF:
            answer = await sender.send(write.request)
            return None if answer.ok else answer
        if self._late:  # Looking proves nothing while an earlier resend may still land.
            await asyncio.wait([self._late])
        new_id = write.sent_at and await _newcomer(sender.link, write.sent_at, known)
        if not new_id:
            self._database.note("UPDATE writes SET sent_at = ? WHERE seq = ?", time.time(), write.seq)
            await self._database.settle()
            try:
                answer = await sender.send(write.request, keep=True)
            except TimedOut as timed_out:
                self._late = timed_out.late
                raise
            if not answer.ok:
                return answer
            new_id = str(answer.fields().get(_ID_FIELD[write.route.kind]))
        known.add(new_id)
        self._aliases.rename(write.id, new_id)
        self._database.note("UPDATE writes SET id = ?, sent_at = NULL WHERE seq = ?", new_id, write.seq)
        return None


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
