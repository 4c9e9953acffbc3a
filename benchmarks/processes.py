"""Starting a server, waiting for it, reading what it uses, and ending it."""

import os
import random
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

import psutil

from benchmarks import BenchError
from benchmarks.peers import CACHE

T = TypeVar("T")
MIB = 1024 * 1024


class Server(NamedTuple):
    port: int
    pid: int


@contextmanager
def scratch() -> Iterator[Path]:
    """In the cache, because /tmp may be in memory, where a sync costs nothing."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE, prefix="run-") as folder:
        yield Path(folder)


def environment(home: Path) -> dict[str, str]:
    """Keeps the user's own settings and files out of a run."""
    return {"PATH": os.environ["PATH"], "HOME": str(home), "LANG": "C.UTF-8"}


# Below Cortex's usual ports and the kernel's ephemeral ones, and never the same twice.
_ports = iter(random.sample(range(12000, 19000), 7000))


def free_port() -> int:
    for port in _ports:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise BenchError("no port is free")


def accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_for(condition: Callable[[], T | None], what: str, seconds: float = 90) -> T:
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise BenchError(f"waited {seconds:g} s for {what}")
        time.sleep(0.02)
    return value


@contextmanager
def serving(
    command: Sequence[str | Path], port: int, home: Path, env: Mapping[str, str] | None = None
) -> Iterator[Server]:
    """Runs `command` until the block ends. The block begins once `port` accepts connections."""
    with tempfile.TemporaryFile(dir=home) as output:
        process = subprocess.Popen(
            command,
            cwd=home,
            env={**environment(home), **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )

        def check_alive() -> None:
            if process.poll() is not None:
                output.seek(0)
                last_words = output.read()[-2000:].decode(errors="replace")
                raise BenchError(f"{command[0]} exited with {process.returncode}:\n{last_words}")

        try:
            wait_for(lambda: accepts(port) or process.poll() is not None, f"{command[0]} to listen")
            check_alive()
            yield Server(port, process.pid)
            if process.poll():  # A measure may have stopped it cleanly.
                check_alive()
        finally:
            if process.poll() is None:
                end_family(process.pid)
            process.wait()


def end_family(pid: int) -> None:
    """Kills a process and its descendants. The parent is frozen first, so that it restarts none of them."""
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        parent.suspend()
        family = [parent, *parent.children(recursive=True)]
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        wait_for(lambda: all(map(has_ended, family)), "killed processes to end")


def has_ended(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def resident_mib(*pids: int) -> float:
    return sum(psutil.Process(pid).memory_info().rss for pid in pids) / MIB


def peak_mib(pid: int) -> float:
    """The most that it has ever had resident."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM:")) / 1024


def timed(work: Callable[[], object]) -> float:
    started = time.monotonic()
    work()
    return time.monotonic() - started


def cpu_percent(pids: Sequence[int], seconds: float) -> float:
    """Of one core, over the next `seconds`."""
    # Linux's clock_getcpuclockid. The ticks in /proc are 10 ms each, too coarse for an idle process.
    clocks = [~pid << 3 | 2 for pid in pids]
    started, before = time.monotonic(), sum(map(time.clock_gettime, clocks))
    time.sleep(seconds)
    return 100 * (sum(map(time.clock_gettime, clocks)) - before) / (time.monotonic() - started)
