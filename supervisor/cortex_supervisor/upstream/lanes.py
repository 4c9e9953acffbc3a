"""Source addresses to connect from. Cortex gives each an allowance of its own."""

import errno
import socket
import time
import zlib
from ipaddress import IPv4Address

from cortex_supervisor.policy.allowance import Allowance

_FIRST_ALIAS = int(IPv4Address("127.0.0.2"))


def usable_lanes(wanted: int) -> int:
    """Linux has all of 127.0.0.0/8. macOS has 127.0.0.1, and whichever aliases were added after it."""
    if _can_bind(wanted - 1):
        return wanted
    return next(index for index in range(1, wanted) if not _can_bind(index))


def _can_bind(index: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind((_address(index) or "127.0.0.1", 0))
        except OSError as error:
            return index == 0 or error.errno != errno.EADDRNOTAVAIL
    return True


def _address(index: int) -> str | None:
    return str(IPv4Address(_FIRST_ALIAS + index - 1)) if index else None


class Lanes:
    """Lane 0 is the default address, which every direct client shares, so it is left alone unless lanes are few."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._allowances: dict[str | None, Allowance] = {}
        self._turn = 0
        # A client on another host keeps to one of the last few lanes, so that the limit still holds for it.
        self._for_remotes = min(256, (count - 1) // 4)
        self._for_locals = count - 1 - self._for_remotes

    def next(self) -> str | None:
        """The lane that has rested longest."""
        if self.count <= 2:
            self._turn = (self._turn + 1) % self.count
        else:
            self._turn = self._turn % self._for_locals + 1
        return _address(self._turn)

    def of_remote(self, client: str) -> str | None:
        return _address(self.count - 1 - zlib.crc32(client.encode()) % self._for_remotes if self._for_remotes else 0)

    def allowance(self, lane: str | None) -> Allowance:
        if lane not in self._allowances:
            self._allowances[lane] = Allowance(time.monotonic)
        return self._allowances[lane]
