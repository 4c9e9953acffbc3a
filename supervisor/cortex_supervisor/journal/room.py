"""The journal's limits."""

from collections.abc import Callable

from cortex_supervisor.journal.database import Database, JournalError
from cortex_supervisor.settings.current import Current


class JournalFull(JournalError):
    code = "JOURNAL_FULL"


class Room:
    def __init__(self, current: Current, database: Database, count_writes: Callable[[], int]) -> None:
        self._current = current
        self._database = database
        self._count_writes = count_writes

    @property
    def full(self) -> bool:
        return self._has_too_many() or self._database.size >= self._current.settings.supervisor.journal.max_bytes

    def check(self, *, already_on_disk: bool = False) -> None:
        """The write that takes the file past its size is kept, or the journal would refuse without ever being full."""
        if self._has_too_many() if already_on_disk else self.full:
            raise JournalFull("the journal is full")

    def _has_too_many(self) -> bool:
        return self._count_writes() >= self._current.settings.supervisor.journal.max_writes
