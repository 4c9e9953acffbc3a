"""Prometheus metrics, made at each scrape from counts that are kept anyway."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from cortex_supervisor.cortex.messages import Answer
from cortex_supervisor.cortex.routes import Store
from cortex_supervisor.policy.breaker import BreakerState
from cortex_supervisor.policy.verdict import Phase, Status
from cortex_supervisor.proxy.traffic import LATENCY_BOUNDS, Traffic
from cortex_supervisor.supervise.supervisor import Supervisor

_PREFIX = "cortex_supervisor_"

# Exported from zero, or `rate` and `increase` would miss the first of each.
_REQUESTS = ("success", "client_error", "fallback", "error")
_ATTEMPTS = ("answered", "fault", "timeout", "connection", "throttled", "cut_off")
_FALLBACKS = ("archive", "stale", "empty", "queued", "skipped", "unavailable")
_REFUSALS = (
    "BODY_TIMEOUT",
    "FORBIDDEN",
    "ACCOUNT_NOT_ALLOWED",
    "HEADERS_TOO_LARGE",
    "INVALID_INPUT",
    "PAYLOAD_TOO_LARGE",
    "TOO_MANY_CONNECTIONS",
    "TOO_MANY_REQUESTS",
)

Row = tuple[*tuple[str, ...], float]
"""The values of a sample's labels, and then its own."""


def exposition(status: Mapping[str, Any], traffic: Traffic, supervisor: Supervisor) -> Answer:
    registry = CollectorRegistry()
    registry.register(_Scrape(status, traffic, supervisor))
    ProcessCollector(registry=registry)
    return Answer(200, f"content-type: {CONTENT_TYPE_PLAIN_0_0_4}\r\n".encode(), generate_latest(registry))


@dataclass(eq=False)
class _Scrape(Collector):
    status: Mapping[str, Any]
    traffic: Traffic
    supervisor: Supervisor

    def collect(self) -> Iterable[Metric]:
        return [
            *self._verdict(),
            *self._cortex(),
            *self._requests(),
            self._latency(),
            *self._journal(),
            *self._archive(),
        ]

    def _verdict(self) -> Iterator[Metric]:
        status = self.status
        verdicts = _one_of(Status, status["status"])
        yield _gauge("verdict", "1 for the present verdict.", ["status"], verdicts)
        codes = sorted({reason["code"] for reason in status["reasons"]})
        yield _gauge("reason", "1 for each present reason for the verdict.", ["code"], [(code, 1) for code in codes])
        breakers = [
            (feature, *row) for feature, now in status["breakers"].items() for row in _one_of(BreakerState, now)
        ]
        yield _gauge("breaker_state", "1 for the present state of each breaker.", ["feature", "state"], breakers)
        day = status["lastDay"]
        yield _gauge("last_day_outages", "Outages that ended in the last day.", [], [(day["outages"],)])
        yield _gauge("last_day_outage_seconds", "Their length, time with no daemon too.", [], [(day["outageSeconds"],)])
        checks = [(check["name"], check["passing"]) for check in status["checks"] if check["passing"] is not None]
        yield _gauge("check_passing", "Whether each check passed its last run.", ["check"], checks)
        versions = (status["version"], status["cortex"]["version"] or "", 1)
        yield _gauge("build_info", "Our version and Cortex's.", ["version", "cortex_version"], [versions])

    def _cortex(self) -> Iterator[Metric]:
        cortex = self.status["cortex"]
        yield _gauge("cortex_state", "1 for Cortex's present state.", ["state"], _one_of(Phase, cortex["state"]))
        yield _counter("restarts", "Restarts of Cortex.", ["cause"], self.supervisor.lifecycle.restarts.items())
        if (memory := cortex["memoryBytes"]) is not None:
            yield _gauge("cortex_resident_memory_bytes", "The child's resident memory.", [], [(memory,)])
            yield _counter("cortex_cpu_seconds", "The child's CPU time.", [], [(cortex["cpuSeconds"],)])

    def _requests(self) -> Iterator[Metric]:
        features = self.traffic.features.items()
        requests = [(name, *row) for name, each in features for row in _from_zero(_REQUESTS, each.requests)]
        yield _counter("requests", "Requests, as the client saw them.", ["feature", "outcome"], requests)
        counts = self.supervisor.breakers.attempts
        attempts = [(name, *row) for name, each in counts.items() for row in _from_zero(_ATTEMPTS, each)]
        yield _counter(
            "attempts", "Attempts to send clients' requests, queued ones too.", ["feature", "outcome"], attempts
        )
        fallbacks = [(name, *row) for name, each in features for row in _from_zero(_FALLBACKS, each.fallbacks)]
        yield _counter("fallbacks", "Answers marked X-Cortex-Fallback.", ["feature", "kind"], fallbacks)
        retries = [(name, each.retries) for name, each in features]
        yield _counter("retries", "Attempts after a request's first.", ["feature"], retries)
        refusals = _from_zero(_REFUSALS, self.traffic.refusals)
        yield _counter("refusals", "Requests and connections turned away at the door.", ["code"], refusals)

    def _latency(self) -> Metric:
        family = HistogramMetricFamily(
            f"{_PREFIX}request_duration_seconds", "Time to answer a client, waiting included.", labels=["feature"]
        )
        bounds = [*map(str, LATENCY_BOUNDS), "+Inf"]
        for feature, counts in self.traffic.features.items():
            family.add_metric([feature], list(zip(bounds, accumulate(counts.latencies), strict=True)), counts.seconds)
        return family

    def _journal(self) -> Iterator[Metric]:
        journal = self.status["journal"]
        depths = [(state, journal[state]) for state in ("pending", "rejected")]
        yield _gauge("queue_writes", "Writes on disk that Cortex has not taken.", ["state"], depths)
        yield _gauge("queue_limit_writes", "The most writes that the queue holds.", [], [(journal["limit"],)])
        oldest = journal["oldestSeconds"] or 0
        yield _gauge("queue_oldest_age_seconds", "How long the oldest pending write has waited.", [], [(oldest,)])
        yield _gauge("unsaved_writes", "Triples and events that Cortex has yet to save.", [], [(journal["unsaved"],)])
        yield _gauge("journal_size_bytes", "The size of the journal.", [], [(journal["bytes"],)])

    def _archive(self) -> Iterator[Metric]:
        archive = self.status["archive"]
        states = _one_of(("filling", "ready", "repairing"), archive["state"])
        yield _gauge("archive_state", "1 for the archive's present state.", ["state"], states)
        entries = [(store, archive[store]) for store in Store]
        yield _gauge("archive_entries", "What the archive holds, less what was deleted.", ["store"], entries)
        yield _gauge("archive_size_bytes", "The size of the archive.", [], [(archive["bytes"],)])


def _one_of(states: Iterable[str], present: str) -> list[tuple[str, bool]]:
    return [(state, state == present) for state in states]


def _from_zero(names: Iterable[str], counts: Mapping[str, int]) -> Iterable[tuple[str, int]]:
    return {**dict.fromkeys(names, 0), **counts}.items()


def _family(kind: Callable[..., Any], name: str, meaning: str, labels: list[str], rows: Iterable[Row]) -> Any:
    family = kind(_PREFIX + name, meaning, labels=labels)
    for row in rows:
        family.add_metric(row[:-1], row[-1])
    return family


_gauge, _counter = partial(_family, GaugeMetricFamily), partial(_family, CounterMetricFamily)
