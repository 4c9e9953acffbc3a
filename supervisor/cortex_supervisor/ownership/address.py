"""The listening sockets: the clients' own port if it can be had, the spare one meanwhile, and the remote one."""

import asyncio
import errno
import socket
from collections.abc import Collection, Mapping, Sequence

from cortex_supervisor.errors import ConfigurationError
from cortex_supervisor.ownership.ports import reachable
from cortex_supervisor.settings.models import Settings
from cortex_supervisor.upstream.pool import authority, describe

Sockets = Sequence[socket.socket]

_MAIN = "cortex.host and cortex.port"
_SPARE = "cortex.host and supervisor.sparePort"
_REMOTE = "supervisor.remote.host and supervisor.remote.port"


class Address:
    def __init__(
        self, settings: Settings, inherited: Sockets = (), handed_over: Mapping[str, Sockets] | None = None
    ) -> None:
        """`inherited` is from systemd's socket unit, and `handed_over` is what the daemon before us held."""
        self.host = settings.cortex.host
        self.port = settings.cortex.port
        self.spare_port = settings.supervisor.spare_port
        self.bound: asyncio.Queue[Sockets] = asyncio.Queue()
        """Sockets for whoever accepts local clients."""
        self.inherited = inherited
        self.is_handed_over = handed_over is not None
        self.held: dict[str, Sockets] = {}
        """The rest, by `host:port` as the settings spell it."""
        self._remote = settings.supervisor.remote
        self._listening_on: int | None = None
        for address, sockets in (handed_over or {}).items():
            for each in sockets:
                each.set_inheritable(False)
            if address in _listening_addresses(settings):
                self.held[address] = sockets
            else:
                _close(sockets)
        if inherited:
            self.host, self.port = inherited[0].getsockname()[:2]

    @property
    def has_main_port(self) -> bool:
        return bool(self.inherited) or authority(self.host, self.port) in self.held

    @property
    def url(self) -> str:
        return f"http://{authority(reachable(self.host), self._listening_on or self.port)}"

    def take_main_port(self) -> None:
        """The spare port stays open, for the clients that were given it."""
        if self._listening_on != self.port:
            main = self.inherited or self._hold(self.host, self.port, _MAIN)
            spare = () if self._listening_on else self.held.get(authority(self.host, self.spare_port), ())
            self._take(self.port, [*main, *spare])

    def take_spare_port(self) -> None:
        self._take(self.spare_port, self._hold(self.host, self.spare_port, _SPARE))

    def take_remote_port(self) -> Sockets:
        return self._hold(self._remote.host, self._remote.port, _REMOTE) if self._remote.host else ()

    def close(self) -> None:
        for sockets in (self.inherited, *self.held.values()):
            _close(sockets)

    def _hold(self, host: str, port: int, settings: str) -> Sockets:
        if (address := authority(host, port)) not in self.held:
            self.held[address] = _bind(host, port, settings)
        return self.held[address]

    def _take(self, port: int, sockets: Sockets) -> None:
        self._listening_on = port
        self.bound.put_nowait(sockets)


def configured_addresses(settings: Settings) -> dict[str, tuple[str, int, str]]:
    """Ours and Cortex's. For each `host:port`: the two apart, and the settings that give them."""
    host, port = "127.0.0.1", settings.supervisor.upstream_port
    return _listening_addresses(settings) | {authority(host, port): (host, port, "supervisor.upstreamPort")}


def check_new_ports(settings: Settings, in_use: Collection[str]) -> None:
    """Raises unless each address in the settings is free, or one of those that the running daemon has in its own."""
    ports = {int(address.rpartition(":")[2]) for address in in_use}
    for address, (host, port, keys) in configured_addresses(settings).items():
        if address not in in_use:
            # A port that only changes its host is let go first, so the host is all that can be tried.
            _close(_bind(host, 0 if port in ports else port, keys))


def _listening_addresses(settings: Settings) -> dict[str, tuple[str, int, str]]:
    host, remote = settings.cortex.host, settings.supervisor.remote
    places = [(host, settings.cortex.port, _MAIN), (host, settings.supervisor.spare_port, _SPARE)]
    if remote.host:
        places.append((remote.host, remote.port, _REMOTE))
    return {authority(*place[:2]): place for place in places}


def _close(sockets: Sockets) -> None:
    for each in sockets:
        each.close()


def _bind(host: str, port: int, settings: str) -> list[socket.socket]:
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
        _close(sockets)
        advice = f"Check {settings}."
        raise ConfigurationError(f"cannot listen on {authority(host, port)}: {describe(error)}. {advice}") from error
    return sockets
