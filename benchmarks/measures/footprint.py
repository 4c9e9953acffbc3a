"""Memory and CPU, without Cortex's own."""

import time

from benchmarks import BenchError, load, managers
from benchmarks.client import READ, ask
from benchmarks.daemon import daemon
from benchmarks.managers import PM2, SUPERVISORD
from benchmarks.measure import GROWTH, MEMORY, OURS, Figures, Measure, Target, figure, ratio
from benchmarks.processes import cpu_percent, resident_mib

_CPU = "CPU, % of a core"


def _idle(name: str, quick: bool) -> Figures:
    with managers.stack(name) as stack:
        ask(stack.port, READ)
        time.sleep(0 if quick else 2)
        return {_CPU: cpu_percent(stack.pids, 1 if quick else 20), MEMORY: resident_mib(*stack.pids)}


def _million(_: str, quick: bool) -> Figures:
    count = 2000 if quick else 1_000_000
    with daemon("nginx") as ours:
        idle = resident_mib(ours.pid)
        tally = load.for_count(ours.port, "mixed", count)
        if tally.real < count:
            raise BenchError(f"only {tally.real:,} of {count:,} requests reached the upstream")
        return {"idle, MiB": idle, GROWTH: resident_mib(ours.pid) - idle}


MEASURES = [
    Measure(
        "idle",
        "Idle, without Cortex's own share",
        [OURS, PM2, SUPERVISORD],
        _idle,
        ["cortex", "haproxy", "pm2", "supervisord"],
        [
            Target(f"Idle memory, against {PM2}", ratio(MEMORY, PM2), "under", 1, "times"),
            Target("Idle CPU", figure(OURS, _CPU), "under", 0.3, "% of a core"),
        ],
        rounds=2,
    ),
    Measure(
        "million",
        "After a million requests, one in ten a write",
        [OURS],
        _million,
        ["nginx", "wrk"],
        [Target("Memory above idle after a million requests", figure(OURS, GROWTH), "at most", 20, "MiB")],
        rounds=1,
    ),
]
