"""Telling one process from a later one with the same PID."""

import sys
import time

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
