"""What the commands that go through every row cost, in themselves and in the daemon."""

import gzip
import shutil
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import psutil

from benchmarks import BenchError
from benchmarks.client import count_triples, triple
from benchmarks.daemon import Daemon, daemon, started
from benchmarks.measure import Figures, Measure, Target, figure
from benchmarks.processes import cpu_percent, environment, scratch, wait_for
from cortex_supervisor import sqlite
from cortex_supervisor.archive.changes import Change, ending, of_triple
from cortex_supervisor.archive.file import ArchiveFile
from cortex_supervisor.archive.formats import FORMATS
from cortex_supervisor.backup.exports import line_of
from cortex_supervisor.backup.records import reading
from cortex_supervisor.cortex.routes import Store
from cortex_supervisor.cortex.triples import Triple
from cortex_supervisor.layout import Layout

_TRIPLES = 300_000
_CHANGES = 1_000_000
_IMPORT = f"import of {_TRIPLES:,} triples"
_HISTORY = f"history of {_CHANGES:,} rows"
_RESTORE = f"restore FILE of {_TRIPLES:,} triples"
_COMMAND_CPU = "command's CPU, s"
_DAEMON_CPU = "daemon's CPU, s"
_CORTEX_CPU = "Cortex's CPU, s"
_PEAK = "command's peak, MiB"
_PAGE = 1000
_IDLE_PERCENT = 3

# A child's peak starts at the size of the process that forked it, so a small one stands between it and us.
_METER = """
import resource, subprocess, sys
with open(sys.argv[1], "wb") as output:
    code = subprocess.call(sys.argv[2:], stdout=output)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
sys.exit(code)
"""


def _change(number: int, triples: int) -> Change:
    """One client stores that many triples, and then deletes them in the same order."""
    made = Triple(**triple(f"seed:{number % triples}"))
    if number < triples:
        return of_triple(made.id(), made, time.time(), "agent")
    return ending(Store.TRIPLES, made.id(), time.time(), "agent")


def _write_archive(path: Path, triples: int, changes: int) -> None:
    """With the daemon's own code, but far sooner than through a daemon."""
    connection, _ = sqlite.open_file(path, FORMATS, path.parent)
    with closing(connection), (archive := ArchiveFile(connection)).transaction():
        connection.execute("PRAGMA cache_size = -500000")
        for first in range(0, changes, _PAGE):
            numbers = range(first, min(first + _PAGE, changes))
            archive.apply([(number + 1, number + 1, _change(number, triples)) for number in numbers])
        archive.note(filled=list(Store))


def _wait_until_idle(ours: Daemon) -> None:
    """The archive and its search index take in the last writes after a command has ended."""
    wait_for(lambda: cpu_percent([ours.pid], 1) < _IDLE_PERCENT, "the daemon to fall idle", 600)


def _metered(ours: Daemon, name: str, *arguments: str | Path) -> Figures:
    """What the command prints goes to the file `output`."""
    pids = {_DAEMON_CPU: ours.pid, _CORTEX_CPU: ours.status()["cortex"]["pid"]}

    def used(pid: int | None) -> float:
        return sum(psutil.Process(pid).cpu_times()[:2]) if pid else 0.0

    _wait_until_idle(ours)
    before, began = {key: used(pid) for key, pid in pids.items()}, time.monotonic()
    command = [sys.executable, "-S", "-c", _METER, ours.home / "output", *ours.command(name), *arguments]
    done = subprocess.run(command, env=environment(ours.home), capture_output=True, text=True, timeout=900)
    if done.returncode:
        raise BenchError(f"`{name}` exited with {done.returncode}: {done.stderr}")
    seconds, (cpu, peak) = time.monotonic() - began, map(float, done.stdout.split())
    _wait_until_idle(ours)
    servers = {key: used(pid) - before[key] for key, pid in pids.items()}
    return {_COMMAND_CPU: cpu, **servers, "seconds": seconds, _PEAK: peak}


def _history(changes: int) -> Figures:
    with scratch() as home:
        (layout := Layout(home / "data")).create()
        _write_archive(layout.archive, changes // 2, changes)
        with started(home, "none") as ours:
            ours.wait_for_state("absent")
            figures = _metered(ours, "history")
        with (home / "output").open("rb") as lines:
            if (listed := sum(1 for _ in lines) - 1) != changes:
                raise BenchError(f"`history` listed {listed:,} of {changes:,} changes")
        return figures


def _into_an_empty_folder(name: str, triples: int) -> Figures:
    with daemon("cortex") as ours:
        _write_archive(archive := ours.home / "other.sqlite", triples, triples)
        with gzip.open(file := ours.home / "file.gz", "wb", 1) as packed:
            if name == "restore":
                with archive.open("rb") as source:
                    shutil.copyfileobj(source, packed)
            else:
                with reading(archive) as records:
                    packed.writelines(f"{line_of(entry)}\n".encode() for entry in records.present())
        figures = _metered(ours, name, file, "--yes")
        if (held := count_triples(ours.port)) != triples:
            raise BenchError(f"Cortex holds {held:,} of {triples:,} triples after `{name}`")
        return figures


def _bulk(label: str, quick: bool) -> Figures:
    divisor = 100 if quick else 1
    if label == _HISTORY:
        return _history(_CHANGES // divisor)
    return _into_an_empty_folder(label.split()[0], _TRIPLES // divisor)


MEASURES = [
    Measure(
        "bulk",
        "Commands that go through every row",
        [_IMPORT, _HISTORY, _RESTORE],
        _bulk,
        ["cortex"],
        [
            Target(f"The command's CPU for an {_IMPORT}", figure(_IMPORT, _COMMAND_CPU), "at most", 23, "s"),
            Target(f"The command's CPU for a {_HISTORY}", figure(_HISTORY, _COMMAND_CPU), "at most", 25, "s"),
            Target(
                f"The CPU of command, daemon and Cortex for a {_RESTORE}",
                figure(_RESTORE, _COMMAND_CPU, _DAEMON_CPU, _CORTEX_CPU),
                "at most",
                44,
                "s",
            ),
            Target("The command's memory in that restore", figure(_RESTORE, _PEAK), "under", 150, "MiB"),
        ],
        rounds=1,
    )
]
