"""Which backups may go. A store that has been emptied must not push out what it held."""

from collections.abc import Sequence
from typing import NamedTuple


class Kept(NamedTuple):
    name: str
    entries: int
    size: int


def is_much_smaller(entries: int, than: int) -> bool:
    return 2 * entries < than


def surplus(oldest_first: Sequence[Kept], keep: int, max_bytes: float) -> list[str]:
    """The newest always stays. So do the last and the fullest of those that it is much smaller than."""
    newest, *older = reversed(oldest_first)
    full = [each for each in older if is_much_smaller(newest.entries, each.entries)]
    spared = {full[0], max(full, key=lambda each: each.entries)} if full else set()
    names, room = [], newest.size
    for place, each in enumerate(older, start=2):
        room += each.size
        if (place > keep or room > max_bytes) and each not in spared:
            names.append(each.name)
    return names
