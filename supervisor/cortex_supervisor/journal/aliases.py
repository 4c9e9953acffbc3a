"""Keeps the ids that clients were given working, after Cortex has named a queued or resent entry anew."""

from collections.abc import Set

from cortex_supervisor.journal.file import JournalFile


class Aliases:
    def __init__(self, file: JournalFile) -> None:
        self._file = file
        self._latest: dict[str, str] = {}
        self._given: dict[str, list[str]] = {}
        for given, latest in file.aliases_at_start():
            self._latest[given] = latest
            self._given.setdefault(latest, []).append(given)

    def __bool__(self) -> bool:
        return bool(self._latest)

    def latest(self, given: str) -> str:
        return self._latest.get(given, given)

    def items(self) -> list[tuple[str, str]]:
        return list(self._latest.items())

    def earlier(self, latest: str) -> list[str]:
        return list(self._given.get(latest, ()))

    def rename(self, old: str, new: str) -> None:
        self._given[new] = [*self._given.get(new, ()), *self._given.pop(old, ()), old]
        self._latest.update(dict.fromkeys(self._given[new], new))
        self._file.add_alias(old, new)

    def drop(self, gone: Set[str]) -> None:
        if aliased := gone & self._given.keys():
            for latest in aliased:
                for given in self._given.pop(latest):
                    del self._latest[given]
            self._file.drop_aliases(aliased)
