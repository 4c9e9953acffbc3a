"""The child of an earlier run that is still there. It is ours to stop, unlike any other Cortex."""

import asyncio
import signal
import time
from contextlib import ExitStack, suppress

import psutil

from cortex_supervisor.files import read_record, real, write_record
from cortex_supervisor.layout import Layout
from cortex_supervisor.ownership.children import cortexes_among
from cortex_supervisor.ownership.processes import live_members, signal_group, started_since_boot
from cortex_supervisor.settings.current import Current
from cortex_supervisor.upstream.connection import Failure
from cortex_supervisor.upstream.enclosure import Enclosure
from cortex_supervisor.upstream.pool import Pool

_CLOCK_SLACK = 1.5


def record_child(layout: Layout, pid: int, host: str, port: int) -> None:
    # It may be gone already; and on a full disk, running Cortex matters more than this.
    with suppress(psutil.Error, OSError):
        started = started_since_boot(psutil.Process(pid))
        write_record(layout.child_record, {"pid": pid, "started": started, "host": host, "port": port}, durable=False)


def find_orphan(layout: Layout) -> tuple[int, int] | None:
    """Its process group and its port."""
    match read_record(layout.child_record):
        case {"pid": int(group), "started": float(started), "port": int(port)} if group > 1:
            for process in live_members(group):
                with suppress(psutil.Error):
                    later_by = started_since_boot(process) - started
                    is_ours = abs(later_by) < _CLOCK_SLACK if process.pid == group else later_by > -_CLOCK_SLACK
                    # After a reboot, the number and the time can both match by chance.
                    if is_ours and any(each.folder == real(layout.data) for each in cortexes_among([process])):
                        return group, port
    return None


async def stop_orphan(layout: Layout, current: Current, host: str) -> int | None:
    """Returns its PID, if there was one. `host` is for a record that has none."""
    if (found := find_orphan(layout)) is None:
        return None
    group, port = found
    signal_group(group, signal.SIGCONT)
    host = (read_record(layout.child_record) or {}).get("host", host)
    with suppress(Failure, OSError), ExitStack() as held:
        member = next((process.pid for process in live_members(group)), group)
        if enclosure := await asyncio.to_thread(Enclosure.around, member):
            held.callback(enclosure.close)
        pool = Pool(current, host, port, enclosure=enclosure)
        held.callback(pool.close)
        await pool.ask("POST", "flush")
    signal_group(group, signal.SIGTERM)
    deadline = time.monotonic() + current.settings.supervisor.stop.kill_ms / 1000
    while live_members(group):
        if time.monotonic() >= deadline:
            signal_group(group, signal.SIGKILL)
        await asyncio.sleep(0.02)
    return group
