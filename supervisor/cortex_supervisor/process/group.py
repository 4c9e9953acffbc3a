"""A child's process group. If the binary is a wrapper script, Cortex is in it without being its leader."""

import os
import signal
from contextlib import suppress

import psutil

from cortex_supervisor.process.identity import is_alive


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
