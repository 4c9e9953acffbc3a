"""The history of crashes, recoveries, repairs and updates. It outlives the daemon."""

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import structlog

from cortex_supervisor.files import read_record, write_record
from cortex_supervisor.policy.outage import Toll
from cortex_supervisor.policy.recap import DAY, Tally, worst_outages
from cortex_supervisor.words import last_words

log = structlog.get_logger()

KEPT = 100
KEPT_OUTPUTS = 10
REPEAT_SECONDS = 3600

Incident = dict[str, Any]

_LEVELS = ("good", "warn", "bad", "none")
_GRAVE = ("crash", "detach", "loss", "journal", "daemon", "absent", "storage")
_MENDING = ("recovery", "check", "breaker", "backup", "update", "loss")
"""Kinds whose good news is more than a remark."""
_FLAPPING = ("check", "breaker", "absent", "storage", "notify")
_ROUTINE_WEIGHT = dict.fromkeys((*_FLAPPING, "attach", "daemon", "queue", "restart"), 4)


class Incidents:
    def __init__(self, path: Path, is_displaced: Callable[[], object] = bool) -> None:
        self._path = path
        self._is_displaced = is_displaced
        record = read_record(path)
        self.recent = [incident for each in _listed(record, "incidents") if (incident := _revived(each))]
        self.dropped = [tally for each in _listed(record, "dropped") if (tally := _revived_tally(each))]
        """One for each hour of the last day, so that its count of outages stays whole."""
        self._listener: Callable[[Incident], None] | None = None
        self._first_of_this_run = time.time()
        if record is None and path.exists():
            self.record("incidents", "The record of incidents was damaged, so earlier ones are not known.", bad=True)

    def listen(self, listener: Callable[[Incident], None]) -> None:
        """It is also told of those that this process has recorded already."""
        self._listener = listener
        for incident in self.recent:
            if self._first_of_this_run <= incident["at"] <= time.time():
                listener(incident)

    def record(
        self,
        kind: str,
        message: str,
        *,
        bad: bool = False,
        output: Sequence[str] = (),
        figures: Mapping[str, float] | None = None,
        cause: str = "",
    ) -> None:
        (log.warning if bad else log.info)(kind, message=message)
        incident: Incident = {"at": time.time(), "kind": kind, "message": message, "level": _level(kind, bad)}
        if output:
            incident["output"] = last_words(output)
        if figures:
            incident["figures"] = dict(figures)
        if cause:
            incident["cause"] = cause
        if kind in _FLAPPING:
            self._fold_into(incident)
        self.recent.append(incident)
        self._make_room()
        with suppress(OSError):  # A full disk is reported by the journal, and must not hold up a restart.
            if not self._is_displaced():
                write_record(self._path, {"incidents": self.recent, "dropped": self.dropped}, durable=False)
        if self._listener:
            self._listener(incident)

    def add_requests(self, toll: Toll) -> None:
        """For requests that suffered outside any outage. Those of one hour share an entry."""
        for earlier in [each for each in self.recent if each["kind"] == "requests"][-1:]:
            if _is_same_hour(earlier["at"], time.time()):
                toll.add(Toll.of(earlier.get("figures", {})))
                self.recent.remove(earlier)
        message = f"Requests outside any outage: {toll.words}. See `cortex-supervisor logs`."
        self.record("requests", message, bad=True, figures=toll.figures)

    def _fold_into(self, incident: Incident) -> None:
        """A repeat takes the place of the entry that it repeats, with a count."""
        for earlier in self.recent:
            is_same = (earlier["kind"], earlier["message"]) == (incident["kind"], incident["message"])
            if is_same and incident["at"] - earlier["at"] < REPEAT_SECONDS:
                incident["count"] = earlier.get("count", 1) + 1
                self.recent.remove(earlier)
                return

    def _make_room(self) -> None:
        """The kind that takes most room loses its oldest, so a frequent one cannot push out a rare one.

        The day's worst outages stay, however many slight ones follow.
        """
        while len(self.recent) > KEPT:
            counts = Counter(incident["kind"] for incident in self.recent)
            crowding = max(counts, key=lambda kind: (counts[kind] - 1) * _ROUTINE_WEIGHT.get(kind, 1))
            spared = worst_outages(self.recent, time.time())
            self._drop(next(each for each in self.recent if each["kind"] == crowding and each not in spared))
        for incident in [each for each in self.recent if "output" in each][:-KEPT_OUTPUTS]:
            del incident["output"]

    def _drop(self, incident: Incident) -> None:
        self.recent.remove(incident)
        if incident["kind"] == "recovery":
            at, outages, seconds = incident["at"], 1, incident.get("figures", {}).get("seconds", 0)
            if self.dropped and _is_same_hour(self.dropped[-1].at, at):
                last = self.dropped.pop()
                at, outages, seconds = max(at, last.at), outages + last.outages, seconds + last.seconds
            self.dropped = [
                each for each in (*self.dropped, Tally(at, outages, seconds)) if time.time() - each.at < DAY
            ]


def _is_same_hour(one: float, other: float) -> bool:
    return one // 3600 == other // 3600


def _listed(record: Mapping[str, Any] | None, name: str) -> list[object]:
    stored = (record or {}).get(name)
    return stored if isinstance(stored, list) else []


def _revived_tally(stored: object) -> Tally | None:
    match stored:
        case [float(at) | int(at), int(outages), float(seconds) | int(seconds)] if 0 <= seconds < 2**37:
            return Tally(at, outages, seconds)
    return None


def _level(kind: str, bad: bool) -> str:
    if bad:
        return "bad" if kind in _GRAVE else "warn"
    return "good" if kind in _MENDING else "none"


def _revived(stored: object) -> Incident | None:
    """The well-formed part of a stored incident."""
    match stored:
        case {"at": float(at) | int(at), "kind": str(kind), "message": str(message), **rest} if 0 <= at < 2**37:
            incident: Incident = {"at": at, "kind": kind, "message": message}
        case _:
            return None
    level, count, output, figures = map(rest.get, ("level", "count", "output", "figures"))
    incident["level"] = level if level in _LEVELS else _level(kind, _was_bad(kind, message))
    if isinstance(count, int):
        incident["count"] = count
    if isinstance(output, list):
        incident["output"] = list(map(str, output))
    if isinstance(cause := rest.get("cause"), str):
        incident["cause"] = cause
    if isinstance(figures, dict) and all(isinstance(n, int | float) and 0 <= n < 2**53 for n in figures.values()):
        incident["figures"] = figures
    return incident


def _was_bad(kind: str, message: str) -> bool:
    """0.1.0 stored no level, so its own wording has to tell."""
    if kind == "update":
        return not message.startswith(("Updated ", "Installed "))
    signs = {"check": " fails: ", "breaker": " opened.", "recovery": " refused "}
    return signs[kind] in message if kind in signs else kind in ("crash", "detach", "journal", "snapshot")
