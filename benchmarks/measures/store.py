"""What grows with the number of triples that Cortex holds."""

import os
import signal
import statistics
import time

from benchmarks import load, upstreams
from benchmarks.client import HEALTH, READ, TRIPLES, Client, triple
from benchmarks.daemon import daemon
from benchmarks.measure import FAILED, FALLBACKS, OURS, THROTTLED, Figures, Measure, Target, figure
from benchmarks.processes import cpu_percent, resident_mib, wait_for

_SIZES = {f"{count:,} triples": count for count in (10_000, 300_000)}
_ALONE = "Cortex alone"
_BUSY = "Cortex's CPU, % of a core"
_NOTICED = "frozen to degraded, s"
_REPLACED = "frozen to replaced, s"
_WATCH_SECONDS = 150
"""Several times the pause between two full scans, which is some 45 s at this size."""


def _stored(count: int, quick: bool) -> int:
    return count // 100 if quick else count


def _through_the_daemon(name: str, quick: bool) -> Figures:
    seconds = 1 if quick else 3
    with daemon("cortex", _stored(_SIZES[name], quick)) as ours:
        with Client(ours.port) as client:
            client.wait_for_cortex(READ)
            health = statistics.median(client.real(HEALTH).ms for _ in range(50))
        reads, creates = load.for_seconds(ours.port, "read", seconds), load.for_seconds(ours.port, "create", seconds)
        return {
            "reads/s": reads.rate,
            "creates/s": creates.rate,
            **{fault: reads.figures[fault] + creates.figures[fault] for fault in (THROTTLED, FALLBACKS, FAILED)},
            "health, ms": health,
            "daemon, MiB": resident_mib(ours.pid),
            "Cortex, MiB": resident_mib(ours.cortex_pid()),
        }


def _batches(name: str, quick: bool) -> Figures:
    with upstreams.cortex(_stored(_SIZES[name], quick)) as cortex, Client(cortex.port) as client:

        def batch(size: int, run: int) -> float:
            triples = [triple(f"batch:{size}:{run}:{number}") for number in range(size)]
            return client.real(f"{TRIPLES}/batch", {"triples": triples}).ms

        return {
            "health": statistics.median(client.real(HEALTH).ms for _ in range(3)),
            "one create": statistics.median(client.real(TRIPLES, triple(f"one:{run}")).ms for run in range(200)),
            **{
                f"a batch of {size:,}": statistics.median(batch(size, run) for run in range(1 if quick else 3))
                for size in (1, 100, 1000)
            },
        }


def _polling(name: str, quick: bool) -> Figures:
    stored = _stored(300_000, quick)
    settle = 0 if quick else 5
    if name == _ALONE:
        with upstreams.cortex(stored) as cortex:
            time.sleep(settle)
            return {_BUSY: cpu_percent([cortex.pid], 1 if quick else 15)}
    with daemon("cortex", stored, {"health": {"intervalMs": 200, "timeoutMs": 500}} if quick else {}) as ours:
        child = ours.cortex_pid()
        time.sleep(settle)
        busy = cpu_percent([child], 1 if quick else _WATCH_SECONDS)
        wait_for(lambda: ours.status()["status"] == "healthy", "a healthy verdict before the freeze")
        os.kill(child, signal.SIGSTOP)
        frozen = time.monotonic()
        wait_for(lambda: ours.status()["status"] != "healthy", "the frozen Cortex to be noticed", 120)
        noticed = time.monotonic() - frozen
        wait_for(lambda: ours.status()["cortex"]["pid"] not in (child, None), "another Cortex", 120)
        ours.wait_for_state("running")
        return {_BUSY: busy, _NOTICED: noticed, _REPLACED: time.monotonic() - frozen}


MEASURES = [
    Measure(
        "store",
        "Through the daemon, by triples stored",
        list(_SIZES),
        _through_the_daemon,
        ["cortex", "wrk"],
        [
            Target(
                "The daemon's memory at 300,000 triples", figure("300,000 triples", "daemon, MiB"), "under", 90, "MiB"
            )
        ],
        rounds=2,
    ),
    Measure("batches", "Cortex's own times in ms, by triples stored", list(_SIZES), _batches, ["cortex"], rounds=1),
    Measure(
        "polling",
        "Health polling at 300,000 triples",
        [OURS, _ALONE],
        _polling,
        ["cortex"],
        [
            Target("Cortex's CPU while polled, at 300,000 triples", figure(OURS, _BUSY), "under", 1, "% of a core"),
            Target("From a freeze of that Cortex until another serves", figure(OURS, _REPLACED), "at most", 60, "s"),
        ],
        rounds=1,
    ),
]
