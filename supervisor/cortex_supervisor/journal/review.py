"""The queued and rejected writes, as a person looks at them and decides about them."""

import time
from collections.abc import Iterator, Mapping
from heapq import merge
from itertools import islice

from cortex_supervisor.cortex.protected import is_protected
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.incidents import Incidents
from cortex_supervisor.journal.commits import JournalError
from cortex_supervisor.journal.journal import Journal
from cortex_supervisor.journal.queue import WriteQueue
from cortex_supervisor.journal.states import IN_QUEUE, WriteState
from cortex_supervisor.settings.current import Current
from cortex_supervisor.waiting import parsing
from cortex_supervisor.words import counted

PREVIEW_BYTES = 200
MOST_LISTED = 10_000


class Review:
    def __init__(self, journal: Journal, current: Current, incidents: Incidents) -> None:
        self._journal = journal
        self._file = journal.file
        self._current = current
        self._incidents = incidents

    async def oldest_seconds(self) -> float | None:
        first = list(islice(self._pending(), 1))
        writes = await self._file.load(first, 0) if first else []
        return max(0.0, time.time() - writes[0].accepted_at) if writes else None

    async def show(self, limit: int) -> dict[str, object]:
        """Rejected writes first, since they need a decision. Headers hold credentials, so they are left out."""
        limit = min(limit, MOST_LISTED)
        seqs = [*self._rejected(), *islice(self._pending(), limit)][:limit]
        writes = [described for seq in seqs if (described := await self._describe(seq))]
        return {"pending": self._journal.pending, "rejected": self._journal.rejected, "writes": writes}

    async def change(self, action: str, selection: Mapping[str, object]) -> dict[str, object]:
        try:
            self._file.check_writable()
            seqs = self._select(selection)
            await self._retry(seqs) if action == "retry" else self._drop(seqs)
            await self._file.settle()
        except JournalError as error:
            raise SupervisorError(f"cannot {action}: {error}. Free some disk space first.") from error
        return {"count": len(seqs)}

    def _pending(self) -> Iterator[int]:
        return iter(merge(*(queue.ledger.queue for queue in self._journal.queues)))

    def _rejected(self) -> list[int]:
        return list(merge(*(queue.ledger.having(WriteState.REJECTED) for queue in self._journal.queues)))

    def _queue_of(self, seq: int) -> WriteQueue | None:
        return next(
            (each for each in self._journal.queues if each.ledger[seq] in (*IN_QUEUE, WriteState.REJECTED)), None
        )

    async def _describe(self, seq: int) -> dict[str, object] | None:
        writes = await self._file.load([seq], 0)
        if not writes or (queue := self._queue_of(seq)) is None:
            return None
        request, record = writes[0].request, queue.ledger.troubles.get(seq)
        names = self._current.settings.supervisor.protected_names
        secret = await parsing(request.size, is_protected, writes[0].route, request, names)
        return {
            "id": seq,
            "state": "pending" if queue.is_queued(seq) else "rejected",
            "method": request.method,
            "target": request.path,
            "body": "(protected)" if secret else request.body[:PREVIEW_BYTES].decode(errors="replace"),
            "bytes": len(request.body),
            "acceptedAt": writes[0].accepted_at,
            "error": record.problem if record else writes[0].error,
        }

    def _select(self, selection: Mapping[str, object]) -> list[int]:
        match selection:
            case {"all": "rejected"}:
                return self._rejected()
            case {"all": "pending"}:
                return list(self._pending())
            case {"ids": list(ids)} if all(type(seq) is int for seq in ids):
                for seq in ids:
                    if self._queue_of(seq) is None:
                        raise SupervisorError(f"no waiting or rejected write has the id {seq}. See `queue list`.")
                return sorted(set(ids))
        raise SupervisorError('expected {"ids": [numbers]}, {"all": "rejected"} or {"all": "pending"}.')

    async def _retry(self, seqs: list[int]) -> None:
        """A rejected write joins the end of its queue. A waiting one is tried now."""
        for seq, _, entry_id in await self._file.kinds_and_ids(seqs):
            if (queue := self._queue_of(seq)) and not queue.is_queued(seq):
                queue.retry(seq, entry_id)
        self._journal.try_now()

    def _drop(self, seqs: list[int]) -> None:
        for queue in self._journal.queues:
            queue.drop([seq for seq in seqs if queue.ledger[seq] is not WriteState.GONE])
            queue.wake()
        if seqs:
            self._file.drop_keys_of(seqs)
            self._incidents.record("queue", f"Dropped {counted(len(seqs), 'write')} on request.")
