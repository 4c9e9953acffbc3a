"""The address where the proxy listens: the clients' own port if it can be had, and the spare one meanwhile."""

import asyncio
import errno
import socket
from collections.abc import Sequence

from cortex_supervisor.errors import ConfigurationError
from cortex_supervisor.ownership.ports import reachable
from cortex_supervisor.settings.models import Settings
from cortex_supervisor.upstream.pool import authority, describe


class Address:
    def __init__(self, settings: Settings, inherited: Sequence[socket.socket] = ()) -> None:
        self.host = settings.cortex.host
        self.port = settings.cortex.port
        self.spare_port = settings.supervisor.spare_port
        self.bound: asyncio.Queue[Sequence[socket.socket]] = asyncio.Queue()
        """Sockets for whoever accepts connections."""
        self._inherited = inherited
        self._listening_on: int | None = None
        if inherited:
            self.host, self.port = inherited[0].getsockname()[:2]

    @property
    def has_main_port(self) -> bool:
        return bool(self._inherited) or self._listening_on == self.port

    @property
    def url(self) -> str:
        return f"http://{authority(reachable(self.host), self._listening_on or self.port)}"

    def take_main_port(self) -> None:
        """The spare port stays open, for the clients that were given it."""
        if self._listening_on != self.port:
            self._take(self.port, self._inherited or _bind(self.host, self.port, "cortex.port"))

    def take_spare_port(self) -> None:
        self._take(self.spare_port, _bind(self.host, self.spare_port, "supervisor.sparePort"))

    def _take(self, port: int, sockets: Sequence[socket.socket]) -> None:
        self._listening_on = port
        self.bound.put_nowait(sockets)


def _bind(host: str, port: int, setting: str) -> list[socket.socket]:
    """Every address of `host` that this machine has: `localhost` may name ::1 where there is no IPv6."""
    sockets: list[socket.socket] = []
    try:
        addresses = {
            (family, address) for family, *_, address in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        }
        for family, address in sorted(addresses):
            try:
                sockets.append(socket.create_server(address, family=family))
            except OSError as error:
                if not sockets or error.errno not in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
                    raise
    except OSError as error:
        for bound in sockets:
            bound.close()
        advice = f"Check cortex.host and {setting}."
        raise ConfigurationError(f"cannot listen on {authority(host, port)}: {describe(error)}. {advice}") from error
    return sockets
