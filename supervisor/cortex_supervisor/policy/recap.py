"""The last day in a few sentences, so that a healthy present does not hide a bad past."""

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from cortex_supervisor.policy.deletions import Deletion
from cortex_supervisor.policy.outage import Toll
from cortex_supervisor.words import counted, duration, exact_duration

DAY = 86_400
_NOUNS = {"triples": "triple", "memories": "memory", "proofs": "proof"}
_TOLD_IF_BAD = ("loss", "repair", "journal", "snapshot", "archive", "restore", "update", "queue", "incidents")
_MOST_OF_A_KIND = 3

Incident = Mapping[str, Any]


class Tally(NamedTuple):
    """Outages whose own entries have been dropped for room."""

    at: float
    """When the last of them ended."""
    outages: int
    seconds: float


def within_a_day(incidents: Iterable[Incident], kind: str, now: float) -> list[Incident]:
    return [each for each in incidents if each["kind"] == kind and now - each["at"] < DAY]


def worst_outages(incidents: Iterable[Incident], now: float) -> list[Incident]:
    """The last day's that left most requests without an answer, and then its longest if that is another."""
    if not (outages := within_a_day(incidents, "recovery", now)):
        return []
    worst = max(outages, key=lambda each: (_figure(each, "failed") + _figure(each, "empty"), _figure(each, "seconds")))
    longest = max(outages, key=lambda each: _figure(each, "seconds"))
    return [worst] if _figure(worst, "seconds") == _figure(longest, "seconds") else [worst, longest]


def recap(
    incidents: Sequence[Incident], dropped: Iterable[Tally], deletions: Iterable[Deletion], now: float
) -> dict[str, Any]:
    """`lastDay` of the status document."""
    kept = [Tally(each["at"], 1, _figure(each, "seconds")) for each in within_a_day(incidents, "recovery", now)]
    tallies = [*kept, *(each for each in dropped if now - each.at < DAY)]
    count = sum(each.outages for each in tallies)
    seconds = sum(min(each.seconds, DAY - (now - each.at)) for each in tallies)
    notes = [
        *(_deletion(each, now) for each in deletions),
        *_data(incidents, now),
        *_outages(incidents, count, seconds, now),
        *_requests(incidents, now),
    ]
    return {"outages": count, "outageSeconds": round(seconds, 3), "notes": notes}


def _outages(incidents: Sequence[Incident], count: int, seconds: float, now: float) -> Iterator[dict[str, Any]]:
    all_outages = f"{counted(count, 'outage')}, {exact_duration(seconds)} in all."
    leads = ("One outage, which ended",) if count == 1 else (f"{all_outages} The worst ended", "The longest ended")
    is_bad = any(each["level"] != "good" for each in within_a_day(incidents, "recovery", now))
    for lead, each in zip(leads, worst := worst_outages(incidents, now), strict=False):
        yield _note("outage", "warn" if is_bad else "none", f"{lead} {_ago(each['at'], now)}. {each['message']}")
    if count and not worst:
        yield _note("outage", "warn", all_outages)


def _requests(incidents: Sequence[Incident], now: float) -> Iterator[dict[str, Any]]:
    toll, marks = Toll(), within_a_day(incidents, "requests", now)
    for each in marks:
        toll.add(Toll.of(each.get("figures", {})))
    if marks:
        message = f"Requests outside any outage, most recently {_ago(marks[-1]['at'], now)}: {toll.words}."
        yield _note("requests", "warn", message)


def _data(incidents: Sequence[Incident], now: float) -> Iterator[dict[str, Any]]:
    for kind in _TOLD_IF_BAD:
        # Dropping a write is what the owner asked for, but it was acknowledged.
        bad = [
            each for each in within_a_day(incidents, kind, now) if each["level"] in ("warn", "bad") or kind == "queue"
        ]
        for each in reversed(bad[-_MOST_OF_A_KIND:]):
            yield _note(kind, each["level"], f"{_ago(each['at'], now)}: {each['message']}")
        if more := len(bad[:-_MOST_OF_A_KIND]):
            yield _note(kind, bad[-1]["level"], f"{more:,} more like this came before.")


def _deletion(deletion: Deletion, now: float) -> dict[str, Any]:
    client, command = deletion.client, ["cortex-supervisor", "restore", "--before", str(deletion.first_change)]
    if client is None:
        who = "Cortex, or somebody who reached it directly,"
    else:
        # Backticks mark commands, so a name must not bring any.
        who = f"The client {client.replace('`', chr(39))}" if client else "A client with no name"
        command += [f"--client={client}"]
    what = " and ".join(
        f"{gone:,} of {counted(gone + deletion.left[store], _NOUNS[store])}" for store, gone in deletion.gone.items()
    )
    note = _note("deletion", "warn", f"{who} deleted {what}, the last {_ago(deletion.at, now)}.")
    return note | {"client": client, "undo": shlex.join(command)}


def _note(kind: str, level: str, message: str) -> dict[str, Any]:
    return {"kind": kind, "level": level, "message": message}


def _figure(incident: Incident, name: str) -> float:
    """Earlier releases stored fewer figures, or none."""
    return float(incident.get("figures", {}).get(name, 0))


def _ago(at: float, now: float) -> str:
    return f"{duration(now - at)} ago"
