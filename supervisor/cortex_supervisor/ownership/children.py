"""Telling another supervisor's child from a bare Cortex. It looks the same over HTTP, but has another folder's data."""

import errno
import os
import socket
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import psutil

from cortex_supervisor.errors import ConfigurationError
from cortex_supervisor.files import read_record, real
from cortex_supervisor.layout import Layout


class Running(NamedTuple):
    pid: int
    port: str | None
    folder: Path


def cortexes_among(processes: Iterable[psutil.Process]) -> Iterator[Running]:
    for process in processes:
        with suppress(psutil.Error):
            options = dict(pairwise(process.cmdline()))
            if (database := Path(options.get("--db", ""))).is_absolute():
                yield Running(process.pid, options.get("--port"), real(database.parent))


def on_other_data(layout: Layout, port: int) -> list[Running]:
    running = cortexes_among(psutil.process_iter())
    return [each for each in running if each.port == str(port) and each.folder != real(layout.data)]


def on_our_data(layout: Layout, port: int) -> list[psutil.Process]:
    wanted = str(port), real(layout.data)
    return [
        process
        for process in psutil.process_iter()
        if any((each.port, each.folder) == wanted for each in cortexes_among([process]))
    ]


def is_supervised(cortex: Running) -> bool:
    """By its supervisor's record, which outlives that supervisor, and which every release writes."""
    theirs = Layout(cortex.folder)
    try:
        if theirs.ours.is_dir() and not os.access(theirs.ours, os.X_OK):
            return True  # Another user's supervisor keeps that folder.
        return (read_record(theirs.child_record) or {}).get("pid") == os.getpgid(cortex.pid)
    except ConfigurationError:
        return True  # A newer release wrote it.
    except OSError:
        return False


class Claim:
    """Reserves a port for our children, so that no other supervisor uses it between one child and the next.

    It is a name in Linux's abstract socket namespace, which spans the same processes as loopback's ports do, and is
    freed however we die. Elsewhere every claim succeeds.
    """

    def __init__(self) -> None:
        self._port: int | None = None
        self._socket: socket.socket | None = None

    def take(self, port: int) -> bool:
        if port == self._port or sys.platform != "linux":
            return True
        self.release()
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        try:
            self._socket.bind(_name(port))
        except OSError as error:
            self.release()
            return error.errno != errno.EADDRINUSE
        self._port = port
        return True

    def is_anothers(self, port: int) -> bool:
        if port == self._port or sys.platform != "linux":
            return False
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
            return probe.connect_ex(_name(port)) == 0

    def release(self) -> None:
        if self._socket:
            self._socket.close()
        self._port = self._socket = None


def _name(port: int) -> str:
    return f"\0cortex-supervisor/child-port/{port}"
