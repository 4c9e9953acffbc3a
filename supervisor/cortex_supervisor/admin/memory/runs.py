"""Groups the history into runs: what one client did without a pause, whoever else wrote meanwhile. No I/O."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

PAUSE_SECONDS = 60.0
SWEEP = 5
"""So many deletes in a row are a run of their own, so that they can be undone without what was stored around them."""


class Run(NamedTuple):
    client: str | None
    first: int
    last: int
    began: float
    ended: float
    stored: int
    deleted: int

    @property
    def is_sweep(self) -> bool:
        return not self.stored and self.deleted >= SWEEP

    def then(self, later: "Run") -> "Run":
        stored, deleted = self.stored + later.stored, self.deleted + later.deleted
        return Run(self.client, self.first, later.last, self.began, later.ended, stored, deleted)


class Runs:
    def __init__(self, starts: Mapping[str | None, Sequence[int]]) -> None:
        """`starts` has, for a client, the numbers at which a new run begins even without a pause."""
        self.last = 0
        self.checksum = 0
        """The sum of the numbers of all the changes that it has taken."""
        self._starts = starts
        self._ended: list[Run] = []
        self._open: dict[str | None, Run] = {}
        self._deletes: dict[str | None, Run] = {}
        """Those that follow a client's open run. They join it, unless they grow into a sweep."""

    def take(self, write: Run) -> None:
        """Each write in the order of their numbers, as a run of its own."""
        self.last = write.last
        self.checksum += write.last * (write.stored + write.deleted)
        client = write.client
        run, deletes = self._open.get(client), self._deletes.pop(client, None)
        if run is None:
            run = write
        elif self._are_apart(deletes or run, write) or (run.is_sweep and write.stored):
            self._ended.append(_joined(run, deletes))
            run = write
        elif write.stored or not run.stored:
            run = _joined(run, deletes).then(write)
        elif (deletes := deletes.then(write) if deletes else write).is_sweep:
            self._ended.append(run)
            run = deletes
        else:
            self._deletes[client] = deletes
        self._open[client] = run

    def newest_first(self, now: float) -> list[Run]:
        """Those that may still grow go by their first change, so that they do not swap places at every write."""
        runs = [*self._ended, *(_joined(run, self._deletes.get(client)) for client, run in self._open.items())]
        return sorted(runs, key=lambda run: (1, run.first) if now - run.ended < PAUSE_SECONDS else (0, run.last))[::-1]

    def _are_apart(self, before: Run, write: Run) -> bool:
        if abs(write.began - before.ended) > PAUSE_SECONDS:
            return True
        return write.client in self._starts and any(
            before.last < at <= write.first for at in self._starts[write.client]
        )


def _joined(run: Run, deletes: Run | None) -> Run:
    return run.then(deletes) if deletes else run
