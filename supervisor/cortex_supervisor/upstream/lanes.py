"""Source addresses to connect from. Cortex gives each an allowance of its own."""

import errno
import socket
import time
import zlib
from collections import deque
from ipaddress import IPv4Address

from cortex_supervisor.policy.allowance import BURST, Allowance

FIRST_LANES, MOST_LANES = 4096, 60_000
"""Where no number is set: how many there are at first, and how many there may come to be."""
_FIRST_ALIAS = int(IPv4Address("127.0.0.2"))


def usable_lanes(setting: int | None) -> int:
    """Linux has all of 127.0.0.0/8. macOS has 127.0.0.1, and whichever aliases were added after it."""
    wanted = setting or FIRST_LANES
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

    def __init__(self, count: int, *, grows: bool = False) -> None:
        self.count = count
        self._most = MOST_LANES if grows and count > 2 and _can_bind(MOST_LANES - 1) else count
        self._allowances: dict[str | None, Allowance] = {}
        # A client on another host keeps to one of the last few lanes, so that the limit still holds for it.
        self._for_remotes = range(count - min(256, (count - 1) // 4), count)
        self._unused = iter(range(1, self._for_remotes.start) if count > 2 else range(count)[::-1])
        self._resting: deque[str | None] = deque()

    def next(self) -> str | None:
        """The lane that has rested longest, or a new one if even that is half used up."""
        if (index := next(self._unused, None)) is not None:
            lane = _address(index)
        elif self.count < self._most and self.allowance(self._resting[0]).left < BURST / 2:
            lane, self.count = _address(self.count), self.count + 1
        else:
            lane = self._resting.popleft()
        self._resting.append(lane)
        return lane

    def of_remote(self, client: str) -> str | None:
        lanes = self._for_remotes or range(1)
        return _address(lanes[zlib.crc32(client.encode()) % len(lanes)])

    def allowance(self, lane: str | None) -> Allowance:
        if lane not in self._allowances:
            self._allowances[lane] = Allowance(time.monotonic)
        return self._allowances[lane]
