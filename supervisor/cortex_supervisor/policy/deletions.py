"""Which deletes are worth an owner's look. Agents delete all the time, so only a large share of a store is."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

PAUSE_SECONDS = 300.0
"""Deletes that are further apart than this belong to different runs."""
_MANY = 1000
_FEW = 10


class Deletes(NamedTuple):
    """One client's in one store and one minute, of entries that have neither come back nor been replaced."""

    first_change: int
    at: float
    client: str | None
    """None for what was found missing in Cortex."""
    store: str
    entries: int


class Deletion(NamedTuple):
    client: str | None
    first_change: int
    at: float
    gone: Mapping[str, int]
    left: Mapping[str, int]


def large_deletions(deletes: Iterable[Deletes], left: Mapping[str, int]) -> list[Deletion]:
    """One for each client that has deleted much, the largest first. Many clients may each have deleted a part."""
    by_client: defaultdict[str | None, list[Deletes]] = defaultdict(list)
    for each in sorted(deletes, key=lambda each: each.first_change):
        by_client[each.client].append(each)
    in_all = _by_store(each for own in by_client.values() for each in own)
    stores = [store for store, gone in in_all.items() if _is_much(gone, left[store])]
    found = []
    for client, own in by_client.items():
        if own := _without_earlier_routine([each for each in own if each.store in stores]):
            found.append(Deletion(client, own[0].first_change, own[-1].at, _by_store(own), left))
    return sorted(found, key=lambda each: -sum(each.gone.values()))[:3]


def _is_much(gone: int, left: int) -> bool:
    return gone >= _MANY or (gone >= _FEW and 9 * gone >= left) or (gone > 1 and gone > left)


def _without_earlier_routine(deletes: list[Deletes]) -> list[Deletes]:
    """An undo reaches back to the first delete, so that must not be a stray one from hours before."""
    total, before, start = sum(each.entries for each in deletes), 0, 0
    for index, each in enumerate(deletes):
        if index and each.at - deletes[index - 1].at > PAUSE_SECONDS and 10 * before <= total:
            start = index
        before += each.entries
    return deletes[start:]


def _by_store(deletes: Iterable[Deletes]) -> Counter[str]:
    counts = Counter[str]()
    for each in deletes:
        counts[each.store] += each.entries
    return counts
