"""Counts of what passed through the proxy. Plain numbers, so that counting costs a request next to nothing."""

import time
from bisect import bisect_left
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Protocol

import structlog

from cortex_supervisor.cortex.messages import Answer, Request
from cortex_supervisor.cortex.routes import Feature, Route
from cortex_supervisor.policy.flood import FloodGate

log = structlog.get_logger()

SLOW_SECONDS = 1.0
MOST_CLIENTS = 64
OTHER_CLIENTS = "(others)"
LATENCY_BOUNDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0)


class Timing(Protocol):
    """Where a request's time went."""

    held_seconds: float
    """Waiting for Cortex, or for earlier writes."""
    attempt_seconds: float
    attempts: int


@dataclass(slots=True)
class FeatureTraffic:
    requests: Counter[str] = field(default_factory=Counter)
    """As the client saw them: `success`, `client_error`, `fallback` or `error`."""
    fallbacks: Counter[str] = field(default_factory=Counter)
    retries: int = 0
    latencies: list[int] = field(default_factory=lambda: [0] * (len(LATENCY_BOUNDS) + 1))
    """How many took at most each bound and more than the one before; the last is for the rest."""
    seconds: float = 0.0

    def count(self, answer: Answer, seconds: float, *, clients_fault: bool = False) -> str:
        if answer.fallback:
            self.fallbacks[answer.fallback] += 1
        if answer.status < 400:
            outcome = "fallback" if answer.fallback else "success"
        else:
            outcome = "client_error" if answer.status < 500 or clients_fault else "error"
        self.requests[outcome] += 1
        self.latencies[bisect_left(LATENCY_BOUNDS, seconds)] += 1
        self.seconds += seconds
        return outcome


class Traffic:
    def __init__(self) -> None:
        self.features = {feature: FeatureTraffic() for feature in Feature}
        self.refusals: Counter[str] = Counter()
        """Requests and connections turned away at the door, by error code."""
        self.held = 0
        """Requests that had to wait because there was no Cortex. Each is counted as it begins to."""
        self.slow = 0
        """Requests that took `SLOW_SECONDS` or more."""
        self._clients: dict[str, defaultdict[str, int]] = {}  # Adding to a Counter takes twice as long.
        self._slowest = 0.0
        self._logged_refusals: Counter[str] = Counter()
        # Slower than the log's own gate, so that a long outage does not push its cause out of `logs`.
        self._floods = FloodGate(time.monotonic, burst=30, per_second=0.1)

    def count(self, route: Route, request: Request, answer: Answer, seconds: float, timing: Timing | None) -> None:
        # A 500 that is no fallback is one that the client caused, such as its own duplicate.
        clients_fault = answer.status == 500 and not answer.fallback
        outcome = self.features[route.feature].count(answer, seconds, clients_fault=clients_fault)
        client = client_name(request.headers)
        if (outcomes := self._clients.get(client)) is None:
            name = client if len(self._clients) < MOST_CLIENTS else OTHER_CLIENTS
            outcomes = self._clients.setdefault(name, defaultdict(int))
        outcomes[outcome] += 1
        if seconds > self._slowest:
            self._slowest = seconds
        if seconds >= SLOW_SECONDS or answer.fallback or outcome == "error":
            self.slow += seconds >= SLOW_SECONDS
            self._log(outcome, route, request, answer, seconds, timing)

    def take_latest(self) -> tuple[dict[str, Counter[str]], float]:
        """Each client's outcomes since the last call, and the seconds that the slowest request took."""
        taken = {name: Counter(outcomes) for name, outcomes in self._clients.items()}, self._slowest
        self._clients, self._slowest = {}, 0.0
        return taken

    def log_refusals(self) -> None:
        """Those since the last call. They are logged together, since they tend to come when there is no time."""
        if (new := self.refusals - self._logged_refusals) and self._floods.admit("refusals") is not None:
            log.warning("requests were turned away", **new)
            self._logged_refusals = self.refusals.copy()

    def _log(
        self, outcome: str, route: Route, request: Request, answer: Answer, seconds: float, timing: Timing | None
    ) -> None:
        event = "a request fell back" if answer.fallback else "a request was slow"
        event = "a request failed" if outcome == "error" else event
        if (suppressed := self._floods.admit(event)) is None:
            return
        spent = _spent(seconds, timing)
        # The route's pattern, since a target may hold a name or a query.
        what = {"method": request.method, "route": route.path, "client": client_name(request.headers)}
        if_any = {"fallback": answer.fallback, "suppressed": suppressed}
        log.warning(
            event, **what, status=answer.status, **spent, **{name: value for name, value in if_any.items() if value}
        )


@lru_cache(maxsize=64)  # A client sends the same headers again and again.
def client_name(headers: bytes) -> str:
    return Request("", "", headers).client or "(unnamed)"


def _spent(seconds: float, timing: Timing | None) -> dict[str, int]:
    spent = {"ms": round(seconds * 1000)}
    if timing:
        held, attempting = round(timing.held_seconds * 1000), round(timing.attempt_seconds * 1000)
        spent |= {"heldMs": held, "attemptsMs": attempting, "attempts": timing.attempts}
    return spent
