"""The archive's long jobs, each while another client reads."""

import os
import shutil
import signal
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from benchmarks import BenchError, upstreams
from benchmarks.bystander import bystander
from benchmarks.client import READ, TRIPLES, Client, count_triples, triple
from benchmarks.daemon import Daemon, daemon, started
from benchmarks.measure import Figures, Measure, Table, Target
from benchmarks.processes import peak_mib, scratch, timed, wait_for
from cortex_supervisor.cortex.triples import Triple

_SIZES = (30_000, 300_000)
_JOBS = ("filling", "a rebuild", "a backup", "an export", "an undo")
_ROWS = {f"{job}, {count:,} triples": (job, count) for job in _JOBS for count in _SIZES}
_SECONDS = "seconds"
_DELETERS = 8


def _watched(ours: Daemon, work: Callable[[], object]) -> Figures:
    with bystander(ours.port) as waits:
        seconds = timed(work)
    return {_SECONDS: seconds, "bystander's 99th percentile, ms": waits.p99, "daemon's peak, MiB": peak_mib(ours.pid)}


def _filling(count: int) -> Figures:
    with scratch() as home:
        upstreams.fill(home / "data", count)
        with started(home, "cortex") as ours, Client(ours.port) as client:
            client.wait_for_cortex(READ)
            return _watched(ours, ours.wait_for_archive)


def _rebuild(ours: Daemon) -> None:
    pid = ours.cortex_pid()
    shutil.rmtree(ours.home / "data" / "graph.sled")
    os.kill(pid, signal.SIGKILL)
    wait_for(lambda: ours.status()["cortex"]["pid"] != pid, "the death to be seen")
    with Client(ours.port) as client:
        client.wait_for_cortex(READ)


def _delete_a_tenth(port: int, count: int) -> None:
    def delete(first: int) -> None:
        with Client(port, name="vandal") as client:
            for number in range(10 * first, count, 10 * _DELETERS):
                client.send(f"{TRIPLES}/{Triple(**triple(f'seed:{number}')).id()}", method="DELETE")

    with ThreadPoolExecutor(_DELETERS) as threads:
        list(threads.map(delete, range(_DELETERS)))
    if (left := count_triples(port)) != count - count // 10:
        raise BenchError(f"{left:,} of {count:,} triples are left, after a tenth were deleted")


def _upkeep(label: str, quick: bool) -> Figures:
    job, count = _ROWS[label]
    count //= 100 if quick else 1
    if job == "filling":
        return _filling(count)
    with daemon("cortex", count) as ours, Client(ours.port) as client:
        client.wait_for_cortex(READ)
        before = datetime.now(UTC).isoformat()
        if job == "an undo":
            _delete_a_tenth(ours.port, count)
        work = {
            "a rebuild": lambda: _rebuild(ours),
            "a backup": lambda: ours.run("backup", ours.home / "backup.sqlite.gz"),
            "an export": lambda: ours.run("export", ours.home / "export.jsonl"),
            "an undo": lambda: ours.run("restore", "--to", before, "--client", "vandal", "--yes"),
        }
        figures = _watched(ours, work[job])
        if (held := count_triples(ours.port)) != count:
            raise BenchError(f"Cortex holds {held:,} of {count:,} triples after {job}")
        return figures


def _seconds(table: Table, job: str) -> list[float]:
    return [table[f"{job}, {count:,} triples"][_SECONDS] for count in _SIZES]


def _slowest(table: Table) -> float:
    return max(_seconds(table, job)[1] for job in _JOBS)


def _steepest(table: Table) -> float:
    return max(large / small for small, large in (_seconds(table, job) for job in _JOBS))


MEASURES = [
    Measure(
        "upkeep",
        "The archive's long jobs",
        list(_ROWS),
        _upkeep,
        ["cortex"],
        [
            Target("The slowest of filling, rebuild, backup, export and undo, at 300,000", _slowest, "under", 60, "s"),
            Target("The most that one of them grows from 30,000 to 300,000", _steepest, "at most", 11, "times"),
        ],
        rounds=1,
    )
]
