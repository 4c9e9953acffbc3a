"""Stopping the daemon, for the command and the Python API."""

import os
import sqlite3
import time
from contextlib import closing, suppress
from typing import NotRequired, TypedDict

import psutil

from cortex_supervisor import client
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.layout import Layout
from cortex_supervisor.ownership.processes import is_alive
from cortex_supervisor.words import counted

_POLL = 0.02
_DAEMON_ARGUMENTS = {"run", "cortex_supervisor.cli.detached"}


class Stopped(TypedDict):
    stopped: bool
    """False if there was no daemon."""
    pid: int | None
    pending: NotRequired[int]
    """Accepted writes that Cortex has yet to get, if there are any."""
    journal: NotRequired[str]
    """The file in which they wait, unless that was moved or deleted under the daemon."""


def stop(config: str | os.PathLike[str] | None = None) -> Stopped:
    """Stops the daemon and its Cortex safely, and waits until they have gone. It is no error if there is none.

    Raises SupervisorError if the daemon does not answer, or dies before it has finished.
    """
    layout = client.layout_of(config)
    try:
        daemon = client.find(layout)
    except client.Unreachable as unreachable:
        if unreachable.pid is None or not _signal_daemon(unreachable.pid):
            raise
        _wait_for_exit(unreachable.pid)
        return _outcome(layout, unreachable.pid, last_seen=0)
    if daemon is None:
        with suppress(OSError):
            layout.contact.unlink()  # A killed daemon leaves it, and `mcp` would take that as a reason to start one.
        return {"stopped": False, "pid": None}
    pid = daemon.status["pid"]
    if not daemon.status["stopping"]:
        daemon.post("stop")
    _wait_for_exit(pid)
    if (left := client.read_contact(layout)) and left["token"] == daemon.token and not daemon.displacement:
        raise SupervisorError(
            f"the daemon (PID {pid}) did not finish its stop. Accepted writes are in its journal, for the next start."
        )
    pending = daemon.status["journal"]["pending"]
    if daemon.displacement:  # The journal at that path, if there is one, is not this daemon's.
        return {"stopped": True, "pid": pid, "pending": pending} if pending else {"stopped": True, "pid": pid}
    return _outcome(layout, pid, last_seen=pending)


def describe(outcome: Stopped, layout: Layout) -> str:
    if not outcome["stopped"]:
        return f"No daemon is running on {layout.data}."
    text = f"Stopped the daemon (PID {outcome['pid']})."
    if pending := outcome.get("pending"):
        where = outcome.get("journal", "a journal that was moved or deleted")
        text += f" Still queued: {counted(pending, 'write')}, in {where}. A daemon that starts on it delivers them."
    return text


def _signal_daemon(pid: int) -> bool:
    """SIGTERM starts the same safe stop. A command that is at work with no daemon is left to finish."""
    with suppress(psutil.Error):
        if _DAEMON_ARGUMENTS.intersection((process := psutil.Process(pid)).cmdline()):
            process.terminate()
            return True
    return False


def _wait_for_exit(pid: int) -> None:
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        # A zombie counts as gone: its parent may be the very program that waits for us.
        while is_alive(process):
            time.sleep(_POLL)


def _outcome(layout: Layout, pid: int, last_seen: int) -> Stopped:
    """The stop may have delivered writes, and queued others, so they are counted in the journal that it left."""
    pending = last_seen
    # Any other kind of connection would make files beside the journal.
    uri = f"{layout.journal.as_uri()}?mode=ro&immutable=1"
    with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as journal:
        [pending] = journal.execute("SELECT count(*) FROM writes WHERE state = 'pending'").fetchone()
    outcome: Stopped = {"stopped": True, "pid": pid}
    return {**outcome, "pending": pending, "journal": str(layout.journal)} if pending else outcome
