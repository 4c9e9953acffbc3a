"""The waiting and rejected writes, as a person looks at them and decides about them."""

import time
from collections.abc import Mapping
from heapq import merge
from itertools import islice

from cortex_supervisor.cortex.protected import names_any
from cortex_supervisor.cortex.routes import Store
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.incidents import Incidents, counted
from cortex_supervisor.journal.database import ANY_OF, JournalError, listing
from cortex_supervisor.journal.journal import Journal
from cortex_supervisor.settings.current import Current

PREVIEW_BYTES = 200
MOST_LISTED = 10_000


class Queue:
    def __init__(self, journal: Journal, current: Current, incidents: Incidents) -> None:
        self._journal = journal
        self._database = journal.database
        self._current = current
        self._incidents = incidents

    async def oldest_seconds(self) -> float | None:
        first = next(merge(*(line.backlog for line in self._journal.lines.values())), None)
        rows = [] if first is None else await self._database.read("SELECT accepted_at FROM writes WHERE seq = ?", first)
        return max(0.0, time.time() - rows[0][0]) if rows else None

    async def show(self, limit: int) -> dict[str, object]:
        """Rejected writes first, since they need a decision. Headers hold credentials, so they are left out."""
        journal = self._journal
        limit = min(limit, MOST_LISTED)
        rejected = sorted(journal.rejected)[:limit]
        pending = islice(merge(*(line.backlog for line in journal.lines.values())), limit - len(rejected))
        writes = [described for seq in [*rejected, *pending] if (described := await self._describe(seq))]
        return {"pending": journal.pending, "rejected": len(journal.rejected), "writes": writes}

    async def change(self, action: str, selection: Mapping[str, object]) -> dict[str, object]:
        try:
            self._database.check_writable()
            seqs = self._select(selection)
            await (self._retry if action == "retry" else self._drop)(seqs)
            await self._database.settle()
        except JournalError as error:
            raise SupervisorError(f"cannot {action}: {error}. Free some disk space first.") from error
        return {"count": len(seqs)}

    async def _describe(self, seq: int) -> dict[str, object] | None:
        writes = await self._database.load([seq], 0)
        rows = await self._database.read("SELECT accepted_at, error FROM writes WHERE seq = ?", seq)
        if not writes or not rows:
            return None
        request, store = writes[0].request, writes[0].route.store
        accepted_at, error = rows[0]
        if store in self._journal.lines and (record := self._journal.lines[store].records.get(seq)):
            error = record.problem
        secret = names_any(request, self._current.settings.supervisor.protected_names)
        return {
            "id": seq,
            "state": "rejected" if seq in self._journal.rejected else "pending",
            "method": request.method,
            "target": request.path,
            "body": "(protected)" if secret else request.body[:PREVIEW_BYTES].decode(errors="replace"),
            "bytes": len(request.body),
            "acceptedAt": accepted_at,
            "error": error,
        }

    def _select(self, selection: Mapping[str, object]) -> list[int]:
        rejected, lines = self._journal.rejected, self._journal.lines.values()
        match selection:
            case {"all": "rejected"}:
                return sorted(rejected)
            case {"all": "pending"}:
                return [seq for line in lines for seq in line.backlog]
            case {"ids": list(ids)} if all(type(seq) is int for seq in ids):
                for seq in ids:
                    if seq not in rejected and not any(seq in line.backlog for line in lines):
                        raise SupervisorError(f"no waiting or rejected write has the id {seq}. See `queue list`.")
                return sorted(set(ids))
        raise SupervisorError('expected {"ids": [numbers]}, {"all": "rejected"} or {"all": "pending"}.')

    async def _retry(self, seqs: list[int]) -> None:
        """A rejected write joins the end of its line. A waiting one is tried now."""
        journal = self._journal
        sql = f"SELECT seq, store FROM writes WHERE seq IN {ANY_OF} ORDER BY seq"
        for seq, store in await self._database.read(sql, listing(seqs)):
            if seq not in journal.rejected:
                continue
            journal.rejected.remove(seq)
            place = self._database.take_seq()
            self._database.note("UPDATE writes SET seq = ?, state = 'pending', error = NULL WHERE seq = ?", place, seq)
            if store == Store.PROOFS:
                journal.check_proofs_again()
            else:
                journal.lines[store].backlog.add(place)
        journal.try_now()

    async def _drop(self, seqs: list[int]) -> None:
        journal = self._journal
        journal.rejected.difference_update(seqs)
        for line in journal.lines.values():
            for seq in reversed(seqs):
                line.abandon(seq)
            line.hurry()
        self._database.remove(seqs)
        if seqs:
            self._incidents.record("queue", f"Dropped {counted(len(seqs), 'write')} on request.")
