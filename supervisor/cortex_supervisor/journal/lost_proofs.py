"""Finds out whether a keyed request for proofs had landed, after its answer was lost.

It had, if Cortex holds proofs like its own, from that time, that no client has been told of.
"""

import json
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from blake3 import blake3

from cortex_supervisor.cortex import bodies
from cortex_supervisor.cortex.messages import Answer, Key, Request
from cortex_supervisor.cortex.routes import Kind, Route
from cortex_supervisor.journal.proof_queue import ProofQueue
from cortex_supervisor.upstream import contents
from cortex_supervisor.upstream.connection import Cut, Failure, Unsent
from cortex_supervisor.upstream.pool import Pool

_LANDS_WITHIN = 90.0


class LostProofs:
    def __init__(self, route: Route, request: Request, queue: ProofQueue, pool: Pool) -> None:
        self._kind, self._queue, self._pool = route.kind, queue, pool
        self._wanted: list[tuple[str, Any]] = []
        """For each proof, what a listing would say of it, and its data."""
        with suppress(bodies.InvalidBody):  # Then Cortex refuses it too.
            self._wanted = _read(route.kind, request)
        self.likeness = blake3(json.dumps([described for described, _ in self._wanted]).encode()).hexdigest(16)
        """Equal for requests that a listing cannot tell apart."""

    async def find(self, key: Key) -> Answer | None:
        """The answer that was lost, or None if nothing had landed. Raises Cut if there is no way to tell."""
        if key.tried_at is None:
            return None
        try:
            found, is_certain = await self._match(key.tried_at)
        except Failure as failure:
            raise Unsent(f"cannot list the proofs: {failure}") from failure
        if not found:
            return None
        if len(found) < len(self._wanted):
            raise Cut("only some of its proofs had landed")
        if not is_certain and await self._queue.file.has_rival(key, self.likeness):
            raise Cut("Cortex has a proof that may be this request's or another's")
        if self._kind is Kind.PROOF_BATCH:
            return Answer.of(
                200, {"successful_count": len(found), "failed_count": 0, "successful": found, "failed": []}
            )
        if self._kind is Kind.CHECKPOINT:
            return Answer.of(201, {"checkpointId": found[0]})
        return Answer.of(200, {"proof_id": found[0], "submitted_at": datetime.now(UTC).isoformat()})

    async def _match(self, since: float) -> tuple[list[str], bool]:
        """The ids, and whether Cortex shows their data, which it does only for a proof that is well formed."""
        listed = (await contents.list_proofs(self._pool))[0]
        recent = {each.id: each.described for each in listed if -1 <= each.created_at - since <= _LANDS_WITHIN}
        if self._kind is Kind.CHECKPOINT:
            labels = await contents.checkpoint_labels(self._pool)
            recent = {each: _label(labels[each]) for each in recent if each in labels}
        free = recent.keys() - await self._queue.claimed_among(list(recent))
        found, is_certain = list[str](), True
        for described, data in self._wanted:
            for each in sorted(each for each in free.difference(found) if recent[each] == described):
                shown = self._kind is not Kind.CHECKPOINT and await contents.proof_request(self._pool, each)
                if not shown or json.loads(shown)["proof_data"] == data:
                    found.append(each)
                    is_certain &= bool(shown)
                    break
        return found, is_certain


def _read(kind: Kind, request: Request) -> list[tuple[str, Any]]:
    if kind is Kind.CHECKPOINT:
        given = bodies.parse_json(request.content_type, request.body)
        return [(_label(given.get("label") if isinstance(given, dict) else None), None)]
    body = request.body if kind is Kind.PROOF_BATCH else b'{"proofs":[%b]}' % request.body
    proofs = bodies.read(bodies.PROOFS, request.content_type, body)["proofs"]
    return [(contents.describe_proof(each), each["proof_data"]) for each in proofs]


def _label(label: object) -> str:
    """Cortex makes one up where none is given."""
    return "checkpoint" if label is None or str(label).startswith("checkpoint-") else f"checkpoint {label}"
