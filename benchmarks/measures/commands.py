"""How long the client commands take, from start to exit."""

import statistics
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks import managers, peers
from benchmarks.daemon import daemon
from benchmarks.measure import Figures, Measure, Target, ratio
from benchmarks.processes import environment, wait_for

_TIME = "ms"
_PEER = "`supervisorctl status`"
_OURS = ["`status`", "`healthcheck`", "`ensure`"]


def _time(command: Sequence[str | Path], home: Path, runs: int) -> Figures:
    def run(check: bool) -> bool:
        # With a timeout, only a pipe tells of the exit at once: without one, Python polls for it.
        done = subprocess.run(command, env=environment(home), capture_output=True, check=check, timeout=60)
        return done.returncode == 0

    wait_for(lambda: run(check=False), f"{command[0]} to succeed", 20)
    times = []
    for _ in range(runs):
        started = time.perf_counter()
        run(check=True)
        times.append(1000 * (time.perf_counter() - started))
    return {_TIME: statistics.median(times)}


def _command(name: str, quick: bool) -> Figures:
    runs = 1 if quick else 9
    if name == _PEER:
        with managers.supervisord() as peer:
            return _time([peers.find("supervisorctl"), "-c", peer.home / "supervisord.conf", "status"], peer.home, runs)
    with daemon("cortex") as ours:
        return _time(ours.command(name.strip("`")), ours.home, runs)


MEASURES = [
    Measure(
        "commands",
        "Commands, while the daemon runs",
        [*_OURS, _PEER],
        _command,
        ["cortex", "supervisord"],
        [
            Target(f"Time of {name}, against {_PEER}", ratio(_TIME, _PEER, name), "at most", 2, "times")
            for name in _OURS
        ],
    )
]
