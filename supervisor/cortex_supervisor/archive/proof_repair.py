"""Sees to it that Cortex holds the archive's proofs and checkpoints."""

import asyncio
import json
import time
from functools import partial
from itertools import islice

import structlog

from cortex_supervisor.archive.archive import Archive
from cortex_supervisor.archive.changes import Change, ending, of_proof
from cortex_supervisor.archive.file import ArchiveFile
from cortex_supervisor.archive.repairs import Repairs
from cortex_supervisor.cortex.messages import as_json
from cortex_supervisor.cortex.routes import API, Kind, Store
from cortex_supervisor.incidents import Incidents
from cortex_supervisor.journal.commits import JournalError
from cortex_supervisor.journal.proof_queue import ProofQueue
from cortex_supervisor.upstream import contents
from cortex_supervisor.upstream.connection import Cut, Failure
from cortex_supervisor.upstream.graph_requests import select
from cortex_supervisor.upstream.pool import Pool

log = structlog.get_logger()

RETRY_SECONDS = 5.0
_SAMPLE = 32
UNKNOWN = "null"
"""The content of a proof that was there before the archive, and whose data Cortex does not show."""


def target_of(proof: Change) -> str:
    return f"{API}/memory/checkpoint" if proof.subject == as_json(Kind.CHECKPOINT) else f"{API}/proofs"


class ProofRepair:
    def __init__(self, archive: Archive, queue: ProofQueue, incidents: Incidents) -> None:
        self._archive = archive
        self._queue = queue
        self._incidents = incidents
        queue.is_archived = self._holds
        queue.claimed_among = self._claimed_among

    async def recover(self, pool: Pool) -> int:
        """Before clients are served. Says how many writes that took."""
        archive = self._archive
        await self._queue.settle_doubts(pool)
        if not pool.recoverable:
            return 0
        live, ended = await archive.read(
            partial(ArchiveFile.expected, store=Store.PROOFS, unsaved=self._queue.unsaved())
        )
        if not (live or ended):
            await archive.note(others_ran=False)
            return 0
        proofs, is_whole = await contents.list_proofs(pool)
        held = {proof.id for proof in proofs}
        # One bad page makes Cortex list no proofs at all, while it still finds the others by id.
        if not proofs and await select(islice(live, _SAMPLE), partial(contents.has_proof, pool)):
            pool.condemn_proofs()
            raise Cut("it holds proofs, and lists none")
        if not is_whole:
            held |= await select((live | ended) - held, partial(contents.has_proof, pool))
        await self._queue.withdraw_repairs(live & held)
        missing, found, unsaved = live - held, Repairs(), self._queue.at_risk
        # If none is left or one has come back, it is more likely the store that has gone or is older.
        if archive.facts.get("others_ran") and live & held and not (ended & held or unsaved):
            await self._end(missing)
            missing, found.deleted = set(), len(missing)
        await archive.note(others_ran=False)
        lost = await archive.read(lambda file: file.entries(Store.PROOFS, missing))
        creates = {e.id: (target_of(e), e.content or "") for e in lost if e.content != UNKNOWN}
        if beyond_repair := missing - creates.keys():
            await self._end(beyond_repair)
            found.beyond_repair = len(beyond_repair)
        self._queue.at_risk = 0
        found.put_back, found.deleted_again = await self._queue.repair(creates, ended & held, f"{API}/proofs")
        return found.resent_or_reported(
            Store.PROOFS, self._incidents, unsaved=found.mended if archive.is_rebuilding else unsaved
        )

    async def tend(self, pool: Pool) -> None:
        """Takes in the proofs that did not pass through the proxy."""
        queue, archive = self._queue, self._archive
        while not archive.detached:
            await queue.watch.until(lambda: not queue.ledger.queue)  # One that is resent is new to us too.
            try:
                await self._adopt(pool)
            except (Failure, JournalError) as failure:
                await pool.is_dead()  # If it is, this task is cancelled and there is nothing to report.
                log.warning("cannot take Cortex's proofs into the archive", error=str(failure))
                await asyncio.sleep(RETRY_SECONDS)
            else:
                await queue.watch.until(lambda: not archive.is_filled(Store.PROOFS))

    async def _end(self, ids: set[str]) -> None:
        endings = [ending(Store.PROOFS, each, time.time(), None) for each in ids]
        await self._archive.take_in(lambda file, number: file.apply_found(number, endings))

    async def _claimed_among(self, ids: list[str]) -> set[str]:
        return await self._archive.read(lambda file: file.written_by_clients(Store.PROOFS, ids))

    async def _holds(self, proof_id: str) -> bool:
        return bool(await self._archive.read(lambda file: file.ids(Store.PROOFS, among=[proof_id])))

    async def _adopt(self, pool: Pool) -> None:
        archive = self._archive
        listed = {proof.id: proof for proof in (await contents.list_proofs(pool))[0]}
        known = await archive.read(lambda file: file.known_ids(Store.PROOFS, among=list(listed)))
        new = [listed[each] for each in listed.keys() - known]
        labels = await contents.checkpoint_labels(pool) if new else {}
        changes = []
        for proof in new:
            if proof.id in labels:
                kind, body = Kind.CHECKPOINT, json.dumps({"label": labels[proof.id]})
            else:
                kind, body = Kind.PROOF, await contents.proof_request(pool, proof.id) or UNKNOWN
            changes.append(of_proof(proof.id, kind, body, proof.created_at, None))

        def adopt(file: ArchiveFile, number: int) -> None:
            known = file.known_ids(Store.PROOFS, among=[change.id for change in changes])  # Clients went on meanwhile.
            file.apply_found(number, [change for change in changes if change.id not in known])

        if changes:
            await archive.take_in(adopt)
        await archive.set_filled(Store.PROOFS)
