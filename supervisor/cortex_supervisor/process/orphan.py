"""The child of an earlier run that is still there. It is ours to stop, unlike any other Cortex."""

import asyncio
import os
import signal
import time
from contextlib import suppress

import psutil

from cortex_supervisor.cortex.connection import Failure
from cortex_supervisor.cortex.link import Link
from cortex_supervisor.files import read_record, write_record
from cortex_supervisor.layout import Layout
from cortex_supervisor.process.identity import is_alive, started_since_boot
from cortex_supervisor.settings.current import Current

_CLOCK_SLACK = 1.5


def record_child(layout: Layout, pid: int, port: int) -> None:
    # It may be gone already; and on a full disk, running Cortex matters more than this.
    with suppress(psutil.Error, OSError):
        started = started_since_boot(psutil.Process(pid))
        write_record(layout.child_record, {"pid": pid, "started": started, "port": port}, durable=False)


def find_orphan(layout: Layout) -> tuple[psutil.Process, int] | None:
    """The process and its port."""
    match read_record(layout.child_record):
        case {"pid": int(pid), "started": float(started), "port": int(port)} if pid > 1:
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                same_start = abs(started_since_boot(process) - started) < _CLOCK_SLACK
                # After a reboot, both of those can match by chance.
                if same_start and is_alive(process) and str(layout.database) in process.cmdline():
                    return process, port
    return None


async def stop_orphan(layout: Layout, current: Current, host: str) -> int | None:
    """Returns its PID, if there was one."""
    if (found := find_orphan(layout)) is None:
        return None
    process, port = found
    signal_group(process.pid, signal.SIGCONT)
    link = Link(current, host, port)
    try:
        with suppress(Failure):
            await link.ask("POST", "flush")
    finally:
        link.close()
    signal_group(process.pid, signal.SIGTERM)
    deadline = time.monotonic() + current.settings.supervisor.stop.kill_ms / 1000
    while is_alive(process):
        if time.monotonic() >= deadline:
            signal_group(process.pid, signal.SIGKILL)
        await asyncio.sleep(0.02)
    return process.pid


def signal_group(leader: int, number: signal.Signals) -> None:
    with suppress(ProcessLookupError, PermissionError):  # macOS gives the second for a group of zombies.
        os.killpg(leader, number)
