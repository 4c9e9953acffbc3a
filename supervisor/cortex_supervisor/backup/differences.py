"""What a restore must add and delete. No I/O.

Each function decides for one key: one triple, or all the memories or proofs that say the same. Such twins are
interchangeable, so what counts is how many there are.
"""

from collections.abc import Sequence
from typing import NamedTuple

from cortex_supervisor.backup.spans import Span
from cortex_supervisor.cortex.routes import Store

RESTORE, IMPORT = "restore", "import"
_LONGEST_NAME = 100


class Difference(NamedTuple):
    add: Sequence[Span] = ()
    delete: Sequence[Span] = ()


def undoer_of(client: str) -> str:
    """The name under which this client's writes are undone, and under which that is undone in turn."""
    if client.partition(":")[0] == RESTORE:
        return client
    shown = "".join(c if c.isprintable() else "?" for c in client)  # It goes into a command for the user to paste.
    return f"{RESTORE}:{shown}"[:_LONGEST_NAME].rstrip()


def between(held: Sequence[Span], wanted: Sequence[Span]) -> Difference:
    same = {span.id for span in held} & {span.id for span in wanted}
    extra, missing = ([span for span in side if span.id not in same] for side in (held, wanted))
    return Difference(missing[len(extra) :], extra[len(missing) :])


def going_back(spans: Sequence[Span], to: float) -> Difference:
    """`spans` are those that began or ended since then, oldest first."""
    return between([span for span in spans if span.ended is None], [span for span in spans if span.began <= to])


def undoing(spans: Sequence[Span], since: float, client: str) -> Difference:
    """As `going_back`, but what other clients did stands. Earlier restores only show how much is left to do."""
    restores = {RESTORE, undoer_of(client)} - {client}
    undo = _undoing_triple if spans[0].store == Store.TRIPLES else _undoing_twins
    return undo(spans, since, client, restores)


def _undoing_triple(spans: Sequence[Span], since: float, client: str, restores: set[str]) -> Difference:
    was_there = None  # Before the client's last unbroken run of changes.
    for span in spans:
        for at, by, is_end in ((span.began, span.began_by, False), (span.ended, span.ended_by, True)):
            if at is not None and at > since and by not in restores:
                was_there = None if by != client else is_end if was_there is None else was_there
    if was_there is None or was_there == (spans[-1].ended is None):
        return Difference()
    return Difference(add=spans[-1:]) if was_there else Difference(delete=spans[-1:])


def _undoing_twins(spans: Sequence[Span], since: float, client: str, restores: set[str]) -> Difference:
    made = [span for span in spans if span.began > since and span.began_by == client]
    others = [span for span in spans if span.began <= since or span.began_by != client]
    lost = [span for span in others if span.ended_by == client]
    put_back = [span for span in others if span.began > since and span.began_by in restores]
    owed = len(lost) - len(put_back) + sum(span.ended_by in restores for span in others)
    # What it made, and a restore deleted, may have been put back by another.
    returned = min(max(0, -owed), sum(span.ended_by in restores for span in made))
    extra = [span for span in made if span.ended is None] + [span for span in put_back if span.ended is None][:returned]
    return between(extra, lost[::-1][: max(0, owed - _made_good_by_import(others, lost, put_back))])


def _made_good_by_import(others: Sequence[Span], lost: Sequence[Span], put_back: Sequence[Span]) -> int:
    """An import adds only what is missing, so a twin that it adds while one is lost is that one."""
    imported = [span for span in others if span.began_by == IMPORT and span.ended_by != undoer_of(IMPORT)]
    steps = [(span.ended, 1, False) for span in lost]
    steps += [(span.began, -1, span.began_by == IMPORT) for span in (*put_back, *imported)]
    missing = made_good = 0
    for _, change, is_import in sorted(steps):
        made_good += is_import and missing > 0
        missing = max(0, missing + change)
    return made_good
