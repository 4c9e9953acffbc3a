"""Letting writes pass a head of the line that keeps failing.

That keeps one bad write from blocking the rest, and they are its witnesses: if writes of its kind succeed, the fault
lies with it and not with Cortex.
"""

from collections.abc import Awaitable, Callable, Sequence
from enum import Enum, auto

from cortex_supervisor.cortex.routes import Kind
from cortex_supervisor.journal.line import Line
from cortex_supervisor.journal.write import Write
from cortex_supervisor.policy.delivery import Record

MOST_PASSED = 256
_MOST_CONSIDERED = 20_000


class Fate(Enum):
    DELIVERED = auto()
    GONE = auto()
    """Rejected or dropped."""
    WAITING = auto()


async def overtake(
    line: Line, head: Write, record: Record, send: Callable[[Write], Awaitable[Fate]], *, breaker_is_open: bool
) -> bool:
    """Sends the writes that do not depend on any that they would pass. Says whether any left the backlog."""
    # While no event can go, any number may be waiting. They are not even read: whatever could clash with one of them
    # could clash with the head.
    past_events = head.route.kind is Kind.EVENTS and breaker_is_open
    depend = line.clash if past_events else line.depend
    was_late = line.is_behind_a_late_write(head)
    # Witnesses that failed before are passed over in turn, since several may be bad.
    to_skip, record.witnesses_failed = record.witnesses_failed, 0
    skipped, moved = 0, False
    passed = [head]
    failing: set[Kind] = set()
    for write in await line.load(await _behind(line, head, past_events)):
        kind = write.route.kind
        is_witness = kind is head.route.kind
        if len(passed) > MOST_PASSED:
            break
        if kind in failing or line.is_behind_a_late_write(write) or any(depend(each, write) for each in passed):
            passed.append(write)
        elif is_witness and skipped < to_skip:
            skipped += 1
            passed.append(write)
        elif (fate := await send(write)) is Fate.WAITING:
            passed.append(write)
            failing.add(kind)
            if is_witness:
                record.saw_its_like_fail(skipped + 1)
        else:
            moved = True
            if is_witness and fate is Fate.DELIVERED:
                record.saw_its_like_succeed()
            if (was_late or is_witness) and not line.is_behind_a_late_write(head):
                break  # The head deserves another try.
    return moved


async def _behind(line: Line, head: Write, past_events: bool) -> Sequence[int]:
    rows = await line.database.read(
        "SELECT seq FROM writes WHERE seq > ? AND seq < ? AND store = ? AND state = 'pending' AND kind != ? "
        "ORDER BY seq LIMIT ?",
        *(head.seq, line.first_live, line.store, Kind.EVENTS if past_events else "", _MOST_CONSIDERED),
    )
    return [seq for (seq,) in rows if seq in line.backlog]
