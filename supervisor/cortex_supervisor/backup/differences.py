"""What a restore must add and delete. No I/O.

Each function decides for one key: one triple, or all the memories or proofs that say the same. Such twins are
told apart by their ids.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from cortex_supervisor.backup.stored import Stored

RESTORE, IMPORT = "restore", "import"
FOR_EVER = 2**62
"""Later than any change."""
_LONGEST_NAME = 100


class Logged(NamedTuple):
    """One change of an entry."""

    number: int
    stores: bool
    at: float
    client: str | None


class Life(NamedTuple):
    entry: Stored
    changes: Sequence[Logged]
    """Oldest first, and never none."""

    @property
    def is_live(self) -> bool:
        return bool(self.changes[-1].stores)


class Cut(NamedTuple):
    """A point in the history: just before this change."""

    number: int
    at: float = -math.inf
    """If it was given as a time. What others stored gets its number only when we find it, so there its date counts."""

    def is_before(self, change: Logged) -> bool:
        return change.number >= self.number and not (change.client is None and change.at <= self.at)


class Difference(NamedTuple):
    add: Sequence[Stored] = ()
    delete: Sequence[Stored] = ()


def undoer_of(client: str) -> str:
    """The name under which this client's writes are undone, and under which that is undone in turn."""
    if client.partition(":")[0] == RESTORE:
        return client
    shown = "".join(c if c.isprintable() else "?" for c in client)  # It goes into a command for the user to paste.
    return f"{RESTORE}:{shown}"[:_LONGEST_NAME].rstrip()


def between(held: Sequence[Stored], wanted: Sequence[Stored]) -> Difference:
    if not (held and wanted):
        return Difference(wanted, held)
    if len(held) == len(wanted) == 1 and held[0].id == wanted[0].id != "":  # As it is for most keys.
        return Difference([], [])
    held_ids, wanted_ids = ({each for entry in side for each in entry.ids} for side in (held, wanted))
    missing = [entry for entry in wanted if held_ids.isdisjoint(entry.ids)]
    return Difference(missing, [entry for entry in held if wanted_ids.isdisjoint(entry.ids)])


def was_live(life: Life, cut: Cut) -> bool:
    return next((bool(change.stores) for change in reversed(life.changes) if not cut.is_before(change)), False)


def going_back(lives: Sequence[Life], cut: Cut) -> Difference:
    return between(
        [life.entry for life in lives if life.is_live], [life.entry for life in lives if was_live(life, cut)]
    )


def undoing(lives: Sequence[Life], cut: Cut, client: str, until: int = FOR_EVER) -> Difference:
    """As `going_back`, but whatever another client has stored too, or has changed since, stands.

    So does what the client itself did after the change `until`.
    """
    restores = {RESTORE, undoer_of(client)} - {client}
    undone = [(life, _without(life.changes, cut, until, client, restores)) for life in lives]
    extra = [life.entry for life, wanted in undone if life.is_live and not wanted]
    missing = [life for life, wanted in undone if wanted and not life.is_live]
    # An import adds only what is missing, so a twin that it has added since a delete is the deleted one.
    stand_ins = [
        life.changes[0].number
        for life, wanted in undone
        if wanted and life.changes[0].client in {IMPORT, *restores} - {client}
    ]
    for life in sorted(missing, key=lambda life: life.changes[-1].number):
        deleted = min(change.number for change in life.changes if cut.is_before(change) and not change.stores)
        if later := [number for number in stand_ins if number > deleted]:
            stand_ins.remove(min(later))
            missing.remove(life)
    return between(extra, [life.entry for life in missing])


def _without(changes: Sequence[Logged], cut: Cut, until: int, client: str, restores: set[str]) -> bool:
    """Whether it was live before the client's last unbroken run of changes. Earlier restores do not break a run,
    and a repeat, which changed nothing, does not begin one.
    """
    first, undone = len(changes), 0
    for place, change in reversed(list(enumerate(changes))):
        if not cut.is_before(change) or change.client not in (client, *restores):
            break
        if change.stores == (place > 0 and changes[place - 1].stores):
            continue
        if change.client != client:
            undone += 1
        elif change.number <= until:
            first = place
        elif (undone := undone - 1) < 0:  # It is later than those to be undone, and no restore has taken it back.
            break
    return first > 0 and bool(changes[first - 1].stores)
