"""Talking to systemd. Without it, all of this does nothing."""

import asyncio
import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress

from cortex_supervisor.errors import ConfigurationError

_FIRST_DESCRIPTOR = 3
_EXTENSION_USEC = 10_000_000
_START_USEC = 90_000_000  # What systemd allows any other start.


def notify(**fields: object) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        message = "\n".join(f"{name}={' '.join(str(value).split())}" for name, value in fields.items())
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.setblocking(False)
            channel.sendto(message.encode(errors="replace"), f"\0{address[1:]}" if address[0] == "@" else address)


class Notifier:
    def __init__(self, status: Callable[[], str]) -> None:
        self._status = status
        self._told = ""
        self._extend_until = 0.0

    def ready(self) -> None:
        self._told = self._status()
        notify(READY=1, STATUS=self._told)
        if watchdog_seconds():
            notify(WATCHDOG_USEC=os.environ["WATCHDOG_USEC"])  # A handover has lengthened it.

    def handing_over(self) -> None:
        """Nothing feeds the watchdog while the next version starts. To systemd it is still the same process."""
        if seconds := watchdog_seconds():
            notify(WATCHDOG_USEC=max(_START_USEC, round(seconds * 2e6)))

    def stopping(self, longest: float) -> None:
        self._extend_until = time.monotonic() + longest
        notify(STOPPING=1, EXTEND_TIMEOUT_USEC=_EXTENSION_USEC)

    async def run(self) -> None:
        """Feeds the watchdog from the event loop, so that it fires if that is stuck, whatever becomes of Cortex."""
        watchdog = watchdog_seconds()
        while "NOTIFY_SOCKET" in os.environ:
            fields: dict[str, object] = {"WATCHDOG": 1} if watchdog else {}
            if (status := self._status()) != self._told:
                fields["STATUS"] = self._told = status
            if time.monotonic() < self._extend_until:
                fields["EXTEND_TIMEOUT_USEC"] = _EXTENSION_USEC
            if fields:
                notify(**fields)
            await asyncio.sleep(min(1.0, watchdog or 1.0))


def watchdog_seconds() -> float | None:
    """How often the watchdog wants to hear from us."""
    microseconds = os.environ.get("WATCHDOG_USEC", "")
    meant_for_us = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
    return int(microseconds) / 2e6 if meant_for_us and microseconds.isdecimal() and int(microseconds) else None


def inherited_sockets() -> list[socket.socket]:
    if os.environ.get("LISTEN_PID") != str(os.getpid()):
        return []
    sockets = [socket.socket(fileno=_FIRST_DESCRIPTOR + n) for n in range(int(os.environ.get("LISTEN_FDS", "0")))]
    for inherited in sockets:
        inherited.set_inheritable(False)
        if inherited.type != socket.SOCK_STREAM or inherited.family not in (socket.AF_INET, socket.AF_INET6):
            raise ConfigurationError("cannot use the socket from systemd: it is not TCP. Set ListenStream=HOST:PORT.")
    return sockets
