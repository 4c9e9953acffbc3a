"""Counts of what passed through the proxy. Plain numbers, so that counting costs a request next to nothing."""

from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, field

from cortex_supervisor.cortex.messages import Answer
from cortex_supervisor.cortex.routes import Feature

LATENCY_BOUNDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0)


@dataclass(slots=True)
class FeatureTraffic:
    requests: Counter[str] = field(default_factory=Counter)
    """As the client saw them: `success`, `client_error`, `fallback` or `error`."""
    fallbacks: Counter[str] = field(default_factory=Counter)
    retries: int = 0
    latencies: list[int] = field(default_factory=lambda: [0] * (len(LATENCY_BOUNDS) + 1))
    """How many took at most each bound and more than the one before; the last is for the rest."""
    seconds: float = 0.0

    def count(self, answer: Answer, seconds: float, *, clients_fault: bool = False) -> None:
        if answer.fallback:
            self.fallbacks[answer.fallback] += 1
        if answer.status < 400:
            outcome = "fallback" if answer.fallback else "success"
        else:
            outcome = "client_error" if answer.status < 500 or clients_fault else "error"
        self.requests[outcome] += 1
        self.latencies[bisect_left(LATENCY_BOUNDS, seconds)] += 1
        self.seconds += seconds


class Traffic:
    def __init__(self) -> None:
        self.features = {feature: FeatureTraffic() for feature in Feature}
        self.refusals: Counter[str] = Counter()
        """Requests and connections turned away at the door, by error code."""
