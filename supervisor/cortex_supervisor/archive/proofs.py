"""Sees to it that Cortex holds the archive's proofs and checkpoints."""

import asyncio
import json
import time
from functools import partial

import structlog

from cortex_supervisor.archive.archive import Archive
from cortex_supervisor.archive.changes import Change, ending, of_proof
from cortex_supervisor.archive.repairs import Differences
from cortex_supervisor.cortex.messages import as_json
from cortex_supervisor.cortex.routes import API, Kind, Store
from cortex_supervisor.incidents import Incidents
from cortex_supervisor.journal.commits import JournalError
from cortex_supervisor.journal.proofs import ProofQueue
from cortex_supervisor.upstream import contents
from cortex_supervisor.upstream.connection import Failure
from cortex_supervisor.upstream.graph import select
from cortex_supervisor.upstream.pool import Pool

log = structlog.get_logger()

RETRY_SECONDS = 5.0
UNKNOWN = "null"
"""The content of a proof that was there before the archive, and whose data Cortex does not show."""


def target_of(proof: Change) -> str:
    return f"{API}/memory/checkpoint" if proof.subject == as_json(Kind.CHECKPOINT) else f"{API}/proofs"


class ProofKeeper:
    def __init__(self, archive: Archive, queue: ProofQueue, incidents: Incidents) -> None:
        self._archive = archive
        self._queue = queue
        self._incidents = incidents
        queue.is_archived = self._holds

    async def recover(self, pool: Pool) -> int:
        """Before clients are served. Says how many writes that took."""
        archive = self._archive
        await self._queue.settle_doubts(pool)
        if not pool.recoverable:
            return 0
        await archive.catch_up()
        live, ended = await archive.read(
            lambda database: (database.ids(Store.PROOFS), database.ended_ids(Store.PROOFS))
        )
        if not (live or ended):
            await archive.note(others_ran=False)
            return 0
        proofs, is_whole = await contents.list_proofs(pool)
        held = {proof.id for proof in proofs}
        if not is_whole:
            held |= await select((live | ended) - held, partial(contents.has_proof, pool))
        await self._queue.withdraw_repairs(live & held)
        missing, found, unsaved = live - held, Differences(), archive.unsaved(Store.PROOFS)
        # If none is left or one has come back, it is more likely the store that has gone or is older.
        if archive.facts.get("others_ran") and live & held and not (ended & held or unsaved):
            endings = [ending(Store.PROOFS, each, time.time(), None) for each in missing]
            await archive.change(lambda database: database.apply(endings))
            missing, found.deleted = set(), len(missing)
        await archive.note(others_ran=False)
        lost = await archive.read(lambda database: database.entries(Store.PROOFS, missing))
        creates = {e.id: (target_of(e), e.content or "") for e in lost if e.content != UNKNOWN}
        if endings := [ending(Store.PROOFS, each, time.time(), None) for each in missing - creates.keys()]:
            await archive.change(lambda database: database.apply(endings))
            found.beyond_repair = len(endings)
        await archive.set_unsaved(Store.PROOFS, len(creates) + len(ended & held))
        found.put_back, found.deleted_again = await self._queue.repair(creates, ended & held, f"{API}/proofs")
        return found.resent_or_reported(Store.PROOFS, self._incidents, unsaved=unsaved)

    async def tend(self, pool: Pool) -> None:
        """Takes in the proofs that did not pass through the proxy."""
        queue, archive = self._queue, self._archive
        while not archive.detached:
            await queue.changes.until(lambda: not queue.ledger.queue)  # One that is resent is new to us too.
            try:
                await self._adopt(pool)
            except (Failure, JournalError) as failure:
                await pool.is_dead()  # If it is, this task is cancelled and there is nothing to report.
                log.warning("cannot take Cortex's proofs into the archive", error=str(failure))
                await asyncio.sleep(RETRY_SECONDS)
            else:
                await queue.changes.until(lambda: not archive.is_filled(Store.PROOFS))

    async def _holds(self, proof_id: str) -> bool:
        await self._archive.catch_up()
        return bool(await self._archive.read(lambda database: database.ids(Store.PROOFS, among=[proof_id])))

    async def _adopt(self, pool: Pool) -> None:
        archive = self._archive
        listed = {proof.id: proof for proof in (await contents.list_proofs(pool))[0]}
        await archive.catch_up()
        known = await archive.read(lambda database: database.ids(Store.PROOFS) | database.ended_ids(Store.PROOFS))
        new = [listed[each] for each in listed.keys() - known]
        labels = await contents.checkpoint_labels(pool) if new else {}
        changes = []
        for proof in new:
            if proof.id in labels:
                kind, body = Kind.CHECKPOINT, json.dumps({"label": labels[proof.id]})
            else:
                kind, body = Kind.PROOF, await contents.proof_request(pool, proof.id) or UNKNOWN
            changes.append(of_proof(proof.id, kind, body, proof.created_at, None))
        if changes:
            await archive.catch_up()
            await archive.change(lambda database: database.apply(changes))
        await archive.set_filled(Store.PROOFS)
