"""Writes that queue while there is no Cortex, and their delivery."""

from benchmarks import BenchError, load, proxies, upstreams
from benchmarks.client import count_triples
from benchmarks.daemon import daemon
from benchmarks.measure import GROWTH, Figures, Measure, Target, figure, ratio
from benchmarks.processes import resident_mib, wait_for

_STORED = "stored by Cortex/s"
_SMALL, _LARGE, _DIRECT = "10,000 queued", "100,000 queued", "100,000 direct creates, through HAProxy"


def _direct(count: int) -> Figures:
    with upstreams.cortex() as cortex, proxies.haproxy(cortex.port, proxies.addresses_for(count + 1000)) as proxy:
        return {_STORED: load.for_count(proxy.port, "create", count).rate}


def _queued(count: int) -> Figures:
    with daemon("none") as ours:
        idle = resident_mib(ours.pid)
        tally = load.for_count(ours.port, "create", count)
        if tally.fallbacks < count:
            raise BenchError(f"only {tally.fallbacks:,} of {count:,} writes were queued")
        growth = resident_mib(ours.pid) - idle
        ours.install_cortex()

        def seconds_to_deliver() -> float | None:
            status = ours.status()
            return None if status["journal"]["pending"] else status["cortex"]["uptimeSeconds"]

        seconds = wait_for(seconds_to_deliver, "the queue to be delivered", 600)
        if (stored := count_triples(ours.port)) < tally.fallbacks:
            raise BenchError(f"{tally.fallbacks:,} writes were queued, but Cortex has {stored:,}")
        return {
            _STORED: stored / seconds,
            "queued/s": tally.fallbacks / tally.seconds,
            GROWTH: growth,
            "above idle once delivered, MiB": resident_mib(ours.pid) - idle,
        }


def _backlog(name: str, quick: bool) -> Figures:
    count = (10_000 if name == _SMALL else 100_000) // (100 if quick else 1)
    return _direct(count) if name == _DIRECT else _queued(count)


MEASURES = [
    Measure(
        "backlog",
        "Queued triples",
        [_SMALL, _LARGE, _DIRECT],
        _backlog,
        ["cortex", "haproxy", "wrk"],
        [
            Target(
                "Delivering 100,000 queued triples, against direct creates",
                ratio(_STORED, _DIRECT, _LARGE),
                "at least",
                0.5,
                "times",
            ),
            Target("Memory above idle with 100,000 writes queued", figure(_LARGE, GROWTH), "at most", 20, "MiB"),
        ],
        rounds=2,
    )
]
