"""The queue for proofs and memory checkpoints. It holds only those that Cortex took and then lost.

A client's proof is never queued, and one whose outcome is unknown is never resent. So its row is written after
Cortex's answer.
"""

import re
import time
from collections.abc import Awaitable, Callable, Iterator

from cortex_supervisor.cortex import bodies
from cortex_supervisor.cortex.messages import Answer, Request
from cortex_supervisor.cortex.outcomes import new_id_in
from cortex_supervisor.cortex.requests import body_for
from cortex_supervisor.cortex.routes import API, Kind, Route, Store, id_in, lookup, with_id
from cortex_supervisor.journal.commits import JournalError
from cortex_supervisor.journal.entry_queue import EntryQueue
from cortex_supervisor.journal.states import WriteEvent
from cortex_supervisor.journal.write import Write
from cortex_supervisor.policy.delivery import Record
from cortex_supervisor.upstream.connection import Unsent
from cortex_supervisor.upstream.contents import list_proofs
from cortex_supervisor.upstream.pool import Pool, Sender

_UUID = re.compile(rb"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class ProofQueue(EntryQueue):
    store = Store.PROOFS
    may_be_overtaken = False  # A resend is found by its time, so only one may be in doubt.
    is_archived: Callable[[str], Awaitable[bool]] | None = None

    claimed_among: Callable[[list[str]], Awaitable[set[str]]]
    """Those of these proofs that a client has been told are its own."""

    def new_record(self) -> Record:
        """Every proof route waits for this queue, so a write that keeps failing is rejected with no witness."""
        return Record(time.monotonic, failures_alone=0)

    def with_latest_ids(self, route: Route, request: Request) -> Request:
        if not self.aliases:
            return request
        if "{id}" in route.path:
            given = id_in(route, request)
            latest = self.aliases.latest(given)
            return request if latest == given else with_id(route, request, latest)
        if route.path == f"{API}/proofs/verify/batch":
            body = _UUID.sub(lambda given: self.aliases.latest(given[0].decode()).encode(), request.body)
            return request._replace(body=body)
        return request

    async def ask(self, route: Route, request: Request, sender: Sender) -> Answer:
        """A client's request. Cortex also says 404 when its storage fails, so that is not believed of a kept proof."""
        answer, pool = await sender.send(request), sender.pool
        if answer.status != 404 or "{id}" not in route.path or not (pool.recoverable and self.is_archived):
            return answer
        if route.kind is Kind.DELETE_PROOF and request.is_repeat:
            return answer  # The first request with its key has deleted it, or else the next repair will.
        proof_id = id_in(route, request)
        try:
            is_kept = await self.is_archived(proof_id) and proof_id not in await self.ids_in_rows()
        except JournalError as error:
            raise Unsent(f"it does not find that proof, and {error}") from error
        if is_kept:
            pool.storage_failures[self.store] += 1
            raise Unsent("it does not find a proof that it should hold")
        return answer

    def record(self, route: Route, request: Request, answer: Answer, pool: Pool) -> None:
        """Notes what Cortex took."""
        is_delete = route.kind is Kind.DELETE_PROOF
        for single, proof_id in [(request, id_in(route, request))] if is_delete else _submitted(route, request, answer):
            write = Write(self.file.take_seq(), lookup(single.method, single.path), single, proof_id)
            self.file.insert(write)
            self.ledger.apply(WriteEvent.ARRIVE, [write.seq])
            self.ledger.apply(WriteEvent.STORE, [write.seq])
            self.delivered([write], pool)

    async def _find(self, in_doubt: list[Write], pool: Pool) -> dict[Write, str]:
        """No client's proof is written while a resend is in doubt."""
        proofs = (await list_proofs(pool))[0] if in_doubt else []
        return {write: each.id for write in in_doubt[:1] for each in proofs if each.created_at >= (write.sent_at or 0)}


def _submitted(route: Route, request: Request, answer: Answer) -> Iterator[tuple[Request, str]]:
    """Each proof that Cortex stored, as a request of its own, with its id."""
    outcome = answer.fields()
    if route.kind is not Kind.PROOF_BATCH:
        if proof_id := new_id_in(route, answer):
            yield request, proof_id
        return
    try:
        proofs = bodies.read(bodies.PROOFS, request.content_type, request.body)["proofs"]
    except bodies.InvalidBody:  # The archive finds them in Cortex at its next start.
        return
    failed = {failure["index"] for failure in outcome.get("failed", ())}
    stored = (proof for index, proof in enumerate(proofs) if index not in failed)
    for proof, proof_id in zip(stored, outcome.get("successful", ()), strict=False):
        body = body_for(proof) or b""
        yield request._replace(target=f"{API}/proofs", body=body), proof_id
