"""A day of traffic by the minute, and its last ten minutes in finer steps. It outlives the daemon.

The file is JSON Lines: its format's version, and then samples. Those that share a minute add up.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cortex_supervisor.files import replacing
from cortex_supervisor.proxy.traffic import LATENCY_BOUNDS, OTHER_CLIENTS

VERSION = 1
DAY = 86_400
MINUTE = 60
RECENT = 600
STEP = 5
MOST_CLIENTS = 10
LINES_BEFORE_REWRITE = 2000

BUCKETS = (*(f"le{bound:g}" for bound in LATENCY_BOUNDS), "slower")


@dataclass(slots=True)
class Sample:
    counts: Counter[str] = field(default_factory=Counter)
    """Requests by outcome and by bucket of latency, `refused` and `failed_attempts`."""
    clients: dict[str, Counter[str]] = field(default_factory=dict)
    slowest: float = 0.0

    def add(self, other: "Sample") -> None:
        self.counts.update(other.counts)
        self.clients = _busiest([*self.clients.items(), *other.clients.items()])
        self.slowest = max(self.slowest, round(other.slowest, 6))


class TrafficHistory:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._minutes: dict[int, Sample] = {}
        self._steps: dict[int, Sample] = {}
        self._unsaved: dict[int, Sample] = {}
        self._appended: int | None = None
        """Lines since the file was last written whole. None if it has to be."""
        self._is_newer = False

    @property
    def has_unsaved(self) -> bool:
        return bool(self._unsaved)

    def add(self, at: float, sample: Sample) -> None:
        if sample.counts:
            self._add(at, sample, self._steps, self._unsaved)
            self._forget(at)

    def report(self, now: float, seconds: float) -> dict[str, Any]:
        """It may run in a thread beside `add`, as it iterates over nothing that is changed in place."""
        samples, step = (self._steps.copy(), STEP) if seconds <= RECENT else (self._minutes.copy(), MINUTE)
        chosen = sorted((at, sample) for at, sample in samples.items() if now - seconds < at + step and at <= now)
        clients = _busiest(client for _, sample in chosen for client in sample.clients.items())
        return {
            "from": now - seconds,
            "to": now,
            "step": step,
            "points": [{"at": at, **_figures(sample.counts), **_detail(sample)} for at, sample in chosen],
            "clients": [{"name": name, **_figures(counts)} for name, counts in clients.items()],
        }

    def load(self, now: float) -> None:
        """A line that is torn or damaged is left out. A newer release's file is neither read nor written."""
        with suppress(OSError), self._path.open("rb") as lines:
            for line in lines:
                with suppress(ValueError, RecursionError):
                    match json.loads(line):
                        case {"version": int(version)} if version > VERSION:
                            self._is_newer = True
                            return
                        case {"at": int(at), "counts": counts, "clients": dict(named), "slowest": float(slowest)}:
                            clients = {name: _counts(each) for name, each in named.items()}
                            steps = [self._steps] if at > now - RECENT - MINUTE else []
                            self._add(at, Sample(_counts(counts), clients, slowest), *steps)
        self._forget(now)

    def save(self) -> None:
        unsaved, self._unsaved = self._unsaved, {}
        appended, self._appended = self._appended, None
        if self._is_newer:
            return
        with suppress(OSError):  # A full disk is reported by the journal.
            if appended is not None and appended < LINES_BEFORE_REWRITE and self._path.exists():
                with self._path.open("a") as file:
                    file.write(_lines(unsaved))
                self._appended = appended + len(unsaved)
                return
            in_steps = {at - at % MINUTE for at in self._steps}
            minutes = {at: sample for at, sample in self._minutes.items() if at not in in_steps}
            with replacing(self._path, durable=False) as draft:
                draft.write_text(f"{json.dumps({'version': VERSION})}\n{_lines(minutes)}{_lines(self._steps)}")
            self._appended = 0

    def _add(self, at: float, sample: Sample, *in_steps: dict[int, Sample]) -> None:
        for samples, length in ((self._minutes, MINUTE), *((each, STEP) for each in in_steps)):
            samples.setdefault(int(at - at % length), Sample()).add(sample)

    def _forget(self, now: float) -> None:
        """By whole minutes, so that a minute has all of its steps or none."""
        for samples, kept in ((self._minutes, DAY), (self._steps, RECENT)):
            oldest = now - now % MINUTE - kept
            for at in [at for at in samples if not oldest <= at <= now + DAY]:
                del samples[at]


def _busiest(clients: Iterable[tuple[str, Counter[str]]]) -> dict[str, Counter[str]]:
    """Adds up those that share a name, and puts all but the busiest under one."""
    totals: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for name, counts in clients:
        totals[name].update(counts)
    others = totals.pop(OTHER_CLIENTS, Counter())
    ranked = sorted(totals.items(), key=lambda client: -client[1].total())
    for _, counts in ranked[MOST_CLIENTS:]:
        others.update(counts)
    return dict(ranked[:MOST_CLIENTS]) | ({OTHER_CLIENTS: others} if others else {})


def _figures(counts: Counter[str]) -> dict[str, int]:
    errors = counts["error"] + counts["refused"]
    requests = counts["success"] + counts["client_error"] + counts["fallback"] + errors
    return {"requests": requests, "fallbacks": counts["fallback"], "errors": errors}


def _detail(sample: Sample) -> dict[str, float | None]:
    counts = sample.counts
    latencies = [counts.get(bucket, 0) for bucket in BUCKETS]
    return {
        "clientErrors": counts["client_error"],
        "failedAttempts": counts["failed_attempts"],
        "p50": _quantile(0.5, latencies, sample.slowest),
        "p99": _quantile(0.99, latencies, sample.slowest),
        "slowest": sample.slowest or None,
    }


def _quantile(share: float, latencies: list[int], slowest: float) -> float | None:
    """An estimate: requests are taken to be spread evenly within their bucket."""
    if not (rank := share * sum(latencies)):
        return None
    for lower, upper, count in zip((0.0, *LATENCY_BOUNDS), LATENCY_BOUNDS, latencies, strict=False):
        if rank <= count:
            return min(slowest, round(lower + (upper - lower) * rank / count, 6))
        rank -= count
    return slowest


def _counts(stored: object) -> Counter[str]:
    if not isinstance(stored, dict) or not all(isinstance(n, int) and 0 <= n < 2**53 for n in stored.values()):
        raise ValueError("not counts")
    return Counter(stored)


def _lines(samples: Mapping[int, Sample]) -> str:
    documents = (
        {"at": at, "counts": each.counts, "clients": each.clients, "slowest": each.slowest}
        for at, each in samples.items()
    )
    return "".join(f"{json.dumps(document, separators=(',', ':'))}\n" for document in documents)
