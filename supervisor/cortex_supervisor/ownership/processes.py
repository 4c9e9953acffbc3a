"""Telling one process from a later one with the same PID, and reaching a child's whole process group.

If the binary is a wrapper script, Cortex is in that group without being its leader.
"""

import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil


def started_since_boot(process: psutil.Process) -> float:
    return process.create_time() - psutil.boot_time()


def started_at(process: psutil.Process) -> float:
    """On the wall clock. On Linux psutil's own figure is up to a second early, as it rounds the time of boot."""
    if sys.platform == "linux":
        return time.time() - (time.clock_gettime(time.CLOCK_BOOTTIME) - started_since_boot(process))
    return process.create_time()


def is_alive(process: psutil.Process) -> bool:
    """A zombie is dead, once its other threads have let go of its files."""
    try:
        return process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    except psutil.NoSuchProcess:
        return False


def name_of(pid: int) -> str:
    try:
        return f"{psutil.Process(pid).name()} (PID {pid})"
    except psutil.Error:
        return f"PID {pid}"


def with_open(file: Path) -> list[str]:
    """The names of the other processes that have it open, where the system lets us see that."""
    path, names = os.path.realpath(file), []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.pid != os.getpid() and any(each.path == path for each in process.open_files()):
                names.append(name_of(process.pid))
    return names


def signal_group(leader: int, number: signal.Signals) -> None:
    with suppress(ProcessLookupError, PermissionError):  # macOS gives the second for a group of zombies.
        os.killpg(leader, number)


def live_members(leader: int) -> list[psutil.Process]:
    try:
        os.killpg(leader, 0)
    except (ProcessLookupError, PermissionError):
        return []
    members = []
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if os.getpgid(pid) == leader and is_alive(process := psutil.Process(pid)):
                members.append(process)
    return members
