"""The queue for proofs and memory checkpoints. It holds only those that Cortex took and then lost.

A client's proof is never queued, and one whose outcome is unknown is never resent. So its row is written after
Cortex's answer, and kept until Cortex has had ample time to save it.
"""

import asyncio
import json
import re
import time
from collections.abc import Iterator

from cortex_supervisor.cortex.messages import Answer, Request
from cortex_supervisor.cortex.outcomes import new_id_in
from cortex_supervisor.cortex.routes import API, Kind, Route, Store, id_in, lookup, with_id
from cortex_supervisor.journal.entries import EntryQueue
from cortex_supervisor.journal.states import IN_DOUBT, Event, State
from cortex_supervisor.journal.write import Write
from cortex_supervisor.policy.delivery import Record
from cortex_supervisor.upstream.contents import find_proof, list_proofs
from cortex_supervisor.upstream.pool import Pool

SAVED_AFTER_SECONDS = 60.0

_UUID = re.compile(rb"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class ProofQueue(EntryQueue):
    store = Store.PROOFS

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

    def record(self, route: Route, request: Request, answer: Answer, pool: Pool) -> None:
        """Notes what Cortex took."""
        if route.kind is Kind.DELETE_PROOF:
            taken = [(request, id_in(route, request))]
            self.aliases.drop({taken[0][1]})
        else:
            taken = list(_submitted(route, request, answer))
        for single, proof_id in taken if pool.recoverable or route.kind is Kind.DELETE_PROOF else ():
            write = Write(self.database.take_seq(), lookup(single.method, single.path), single, proof_id)
            self.database.insert(write)
            self.ledger.restore(State.STORED, [write.seq])
            self.delivered([write], pool)
        self.changes.notify()

    async def recover(self, pool: Pool) -> int:
        if self.ledger.having(*IN_DOUBT):
            async with self._one_at_a_time:
                await self._look(pool)
        rows = await self._delivered_rows() if pool.recoverable else []
        deleted = {proof_id for _, kind, proof_id in rows if kind == Kind.DELETE_PROOF}
        wanted = [
            (seq, proof_id) for seq, kind, proof_id in rows if (kind == Kind.DELETE_PROOF) == (proof_id in deleted)
        ]
        return self._lose([seq for seq, each in wanted if bool(await find_proof(pool, each)) == (each in deleted)])

    async def tend(self, pool: Pool) -> None:
        while pool.recoverable:
            await self.changes.until(lambda: self.ledger.count(State.DELIVERED))
            delivered = self.ledger.having(State.DELIVERED)
            await asyncio.sleep(SAVED_AFTER_SECONDS)
            self._remove(Event.SAVE, delivered)

    async def _find(self, in_doubt: list[Write], pool: Pool) -> dict[Write, str]:
        """No client's proof is written while a resend is in doubt."""
        known = {proof_id for _, _, proof_id in await self._delivered_rows()}
        newcomers = [proof for proof in await list_proofs(pool) if proof.id not in known]
        return {
            write: proof.id for write in in_doubt[:1] for proof in newcomers if proof.created_at >= (write.sent_at or 0)
        }


def _submitted(route: Route, request: Request, answer: Answer) -> Iterator[tuple[Request, str]]:
    """Each proof that Cortex stored, as a request of its own, with its id."""
    outcome = answer.fields()
    if route.kind is not Kind.PROOF_BATCH:
        if proof_id := new_id_in(route, answer):
            yield request, proof_id
        return
    document = json.loads(request.body.decode(errors="replace"))
    # Cortex also takes an object's fields as an array.
    proofs = document["proofs"] if isinstance(document, dict) else document[0] if isinstance(document, list) else []
    failed = {failure["index"] for failure in outcome.get("failed", ())}
    stored = (proof for index, proof in enumerate(proofs) if index not in failed)
    for proof, proof_id in zip(stored, outcome.get("successful", ()), strict=False):
        body = json.dumps(proof, separators=(",", ":"), ensure_ascii=False).encode()
        yield request._replace(target=f"{API}/proofs", body=body), proof_id
