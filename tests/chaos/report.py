"""A run's figures, and the history of whatever went wrong."""

import time
from collections import Counter
from datetime import UTC, datetime

from tests.chaos.model import Outcome, Wrong

_MOST_WRITES = 8


def figures(run):
    writes = run.model.writes
    acknowledged = [write for write in writes if write.acknowledged]
    yield f"seed {run.seed}, {time.monotonic() - run.started:.0f} s, {run.comparisons} comparisons"
    yield _tally("faults", (strike.fault.replace("_", " ") for strike in run.strikes))
    yield _tally("faults by the state that they met", (strike.state for strike in run.strikes))
    yield _tally("restarts, updates and purges", run.target.orders.elements())
    yield _tally("kinds of damage", run.target.damages.elements())
    yield _tally("acknowledged writes", (write.kind for write in acknowledged))
    yield _tally("of which queued (202)", (write.kind for write in acknowledged if write.answer.startswith("202")))
    yield f"repeats of keyed writes: {run.model.repeats:,}"
    yield _tally("lookups that were checked", run.model.lookups.elements())
    for outcome in (Outcome.IN_DOUBT, Outcome.REFUSED):
        yield _tally(f"writes {outcome}", (_gist(write.answer) for write in writes if write.outcome is outcome))
    yield ", ".join([*(f"{wrong} {run.model.count(wrong)}" for wrong in Wrong), f"rejected {run.target.rejected}"])


def explain(run, finding):
    """The last writes to the entry before the finding, among the faults since the first of them."""
    entries = run.model.entries.get((finding.store, finding.name), ())
    writes = [write for entry in entries for write in entry.writes if write.sent <= finding.at]
    writes = sorted(writes, key=lambda write: write.sent)[-_MOST_WRITES:]
    since = min((write.sent for write in writes), default=finding.at) - 1
    strikes = [strike for strike in run.strikes if since <= strike.at <= finding.at]
    yield f"{finding.wrong}: {finding.store} {finding.name}: at {_clock(finding.at)}, {finding.seen}"
    yield from (f"  {line}" for line in timeline(writes, strikes))


def timeline(writes, strikes):
    lines = [(each.sent, f"{each.kind}, {(each.ended - each.sent) * 1000:.0f} ms: {each.answer}") for each in writes]
    lines += [(each.at, f"FAULT {each.fault} ({each.state})") for each in strikes]
    return [f"{_clock(at)} {line}" for at, line in sorted(lines)]


def _tally(title, names):
    counts = Counter(names)
    return f"{title}: {counts.total():,}" + "".join(f"\n  {n:7,} {name}" for name, n in sorted(counts.items()))


def _gist(answer):
    return answer[:3] if answer[:3].isdigit() else " ".join(answer.split()[:2])


def _clock(at):
    """In UTC, like the daemon's log."""
    return f"{datetime.fromtimestamp(time.time() - time.monotonic() + at, UTC):%H:%M:%S.%f}"[:-3]
