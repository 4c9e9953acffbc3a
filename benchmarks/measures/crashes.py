"""Four clients write and read while Cortex is killed."""

import http.client
import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from benchmarks import managers
from benchmarks.client import READ, TRIPLES, Client, ask, triple
from benchmarks.managers import PM2, SUPERVISORD
from benchmarks.measure import FAILED, FALLBACKS, LOST, OURS, Figures, Measure, Target, figure, ratio

SILENCE = "longest silence, ms"
_CLIENTS = 4
_PAUSE = _CLIENTS / 150
_TURNS = ("triple", "read") * 3 + ("memory", "read")
"""With more memories, the peers' Cortex would pass its 500 and evict some."""
_KILLS = (3.9, 8.1, 12.3)
"""Out of step with Cortex's own flush, which comes every half second."""


@dataclass
class _Seen:
    answered: list[float] = field(default_factory=list)
    acknowledged: set[str] = field(default_factory=set)
    failed: int = 0
    fallbacks: int = 0


def _work(port: int, worker: int, start: float, end: float) -> _Seen:
    seen = _Seen()
    due = start + worker * _PAUSE / _CLIENTS
    with Client(port, timeout=5) as client:
        for number, turn in enumerate(itertools.cycle(_TURNS)):
            time.sleep(max(0.0, due - time.monotonic()))
            if (now := time.monotonic()) >= end:
                break
            due = now + _PAUSE
            name = f"{turn}:{worker}:{number}"
            target, document = {
                "read": (READ, None),
                "triple": (TRIPLES, triple(name)),
                "memory": ("/api/v1/memory/remember", {"entry_type": "note", "data": name}),
            }[turn]
            try:
                reply = client.send(target, document)
            except (OSError, http.client.HTTPException):
                reply = None
            if reply is None or reply.status >= 300:
                seen.failed += 1
                continue
            if document:
                seen.acknowledged.add(name)
            if reply.is_real:
                seen.answered.append(time.monotonic())
            else:
                seen.fallbacks += 1
    return seen


def _stored(port: int) -> set[str]:
    triples = ask(port, f"{TRIPLES}?predicate=bench:is&limit=1000000")["triples"]
    return {each["object"] for each in triples} | {each["data"] for each in ask(port, "/api/v1/memory/recall", {})}


def _crashes(name: str, quick: bool) -> Figures:
    kills, seconds = ((1.4,), 3.0) if quick else (_KILLS, 16.0)
    with managers.stack(name, {"restart": {"stableMs": 1000}}) as stack, ThreadPoolExecutor(_CLIENTS) as pool:
        start = time.monotonic()
        workers = [pool.submit(_work, stack.port, worker, start, start + seconds) for worker in range(_CLIENTS)]
        for moment in kills:
            time.sleep(max(0.0, start + moment - time.monotonic()))
            stack.cortex().kill()
        seen = [worker.result() for worker in workers]
        stored = _stored(stack.port)
    moments = sorted([start, start + seconds, *(moment for each in seen for moment in each.answered)])
    acknowledged = {written for each in seen for written in each.acknowledged}
    return {
        SILENCE: 1000 * max(later - earlier for earlier, later in itertools.pairwise(moments)),
        FAILED: sum(each.failed for each in seen),
        FALLBACKS: sum(each.fallbacks for each in seen),
        "writes acknowledged": len(acknowledged),
        LOST: len(acknowledged - stored),
    }


MEASURES = [
    Measure(
        "crashes",
        "Cortex killed three times under load",
        [OURS, PM2, SUPERVISORD],
        _crashes,
        ["cortex", "haproxy", "pm2", "supervisord"],
        [
            Target(f"Longest silence when Cortex is killed, against {PM2}", ratio(SILENCE, PM2), "at most", 1, "times"),
            Target("Requests that fail meanwhile", figure(OURS, FAILED), "at most", 0),
            Target("Acknowledged writes that are lost", figure(OURS, LOST), "at most", 0),
        ],
    )
]
