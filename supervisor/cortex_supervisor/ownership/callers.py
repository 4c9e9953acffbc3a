"""Which local account is at the other end of a connection, and whether it is let in. Linux tells, by `sock_diag`."""

import errno
import os
import pwd
import socket
import struct
import sys
from contextlib import closing, suppress
from typing import Any, Literal

from cortex_supervisor.settings.hosts import is_loopback

UNKNOWN = -1
"""A local caller that has closed its socket. The kernel then says root, whoever it was."""
FORBIDDEN_CODE = "ACCOUNT_NOT_ALLOWED"

Accounts = tuple[str | int, ...] | Literal["any"]

_NETLINK_SOCK_DIAG, _BY_FAMILY, _REQUEST, _ALL = 4, 20, 1, 0xFFFFFFFF
_HEADS = {
    family: struct.pack("=IHHIIBBxxI", 72, _BY_FAMILY, _REQUEST, 0, 0, family, socket.IPPROTO_TCP, _ALL)
    for family in (socket.AF_INET, socket.AF_INET6)
}
_ENDS = struct.Struct("!HH16s16s").pack
_INTERFACE = struct.Struct("=III").pack
_ANY_INTERFACE = _INTERFACE(0, _ALL, _ALL)
_ANSWER = struct.Struct("=4xH16x2s56xII").unpack_from
"""Its kind, the far port, the uid and the inode."""


class Callers:
    def __init__(self) -> None:
        self._ours = (os.geteuid(), 0)
        self._listed: tuple[Accounts, set[int | None]] = ((), set())
        self._kernel: socket.socket | None = None
        if sys.platform == "linux":
            # Tried once, here, so that no later failure can switch the guard off.
            with suppress(OSError), socket.create_server(("127.0.0.1", 0)) as ours:
                self._kernel = socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG)
                self._kernel.setblocking(False)
                if self._owner(ours.getsockname(), ("0.0.0.0", 0)) != os.geteuid():
                    self.close()

    @property
    def can_tell(self) -> bool:
        return self._kernel is not None

    def other_account(self, connection: socket.socket, peer: Any) -> int | None:
        """Its uid or UNKNOWN. None for our own account and root, for another host, and where we cannot tell."""
        uid = self._owner(peer, connection.getsockname())
        if uid in self._ours or not self.can_tell or (uid == UNKNOWN and not _is_here(peer)):
            return None
        return uid

    def admits(self, uid: int, accounts: Accounts) -> bool:
        if accounts == "any":
            return True
        if accounts is not self._listed[0]:  # So names are looked up again at each reload.
            self._listed = accounts, set(map(uid_of, accounts))
        return uid in self._ours or uid in self._listed[1]

    def close(self) -> None:
        if self._kernel:
            self._kernel.close()
        self._kernel = None

    def _owner(self, near: Any, far: Any) -> int:
        """Of the socket with these two ends."""
        if self._kernel is None:
            return UNKNOWN
        try:
            if len(near) == 2:
                family, interface = socket.AF_INET, _ANY_INTERFACE
            else:
                family, interface = socket.AF_INET6, _INTERFACE(near[3], _ALL, _ALL)
            ends = _ENDS(near[1], far[1], socket.inet_pton(family, near[0]), socket.inet_pton(family, far[0]))
            self._kernel.send(_HEADS[family] + ends + interface)
            kind, far_port, uid, inode = _ANSWER(self._kernel.recv(1024))
        except (OSError, struct.error):
            return UNKNOWN
        # With no such connection, the kernel answers for whoever listens on that port.
        return int(uid) if kind == _BY_FAMILY and inode and far_port == ends[2:4] else UNKNOWN


def listens_for_another(host: str, port: int, accounts: Accounts) -> bool:
    """Whether an account that is not let in listens there."""
    with closing(Callers()) as callers:
        for *_, address in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM):
            uid = callers._owner(address, ("0.0.0.0" if len(address) == 2 else "::", 0))
            if uid != UNKNOWN and not callers.admits(uid, accounts):
                return True
    return False


def uid_of(account: str | int) -> int | None:
    with suppress(KeyError, ValueError):
        return account if isinstance(account, int) else pwd.getpwnam(account).pw_uid
    return None


def refusal(uid: int) -> str:
    if uid == UNKNOWN:
        return "The account behind this connection cannot be told, so it is not among supervisor.accounts."
    return f"This local account (uid {uid}) is not let in. The daemon's owner can add it to supervisor.accounts."


def _is_here(peer: Any) -> bool:
    """Whether that address is one of this machine's. In doubt, it is."""
    if is_loopback(peer[0]):
        return True
    try:
        with socket.socket(socket.AF_INET if len(peer) == 2 else socket.AF_INET6, socket.SOCK_DGRAM) as probe:
            probe.bind((peer[0], 0, *peer[2:]))
            probe.connect(peer)  # It sends nothing. It fails where ip_nonlocal_bind has let the bind pass.
    except OSError as error:
        return error.errno not in (errno.EADDRNOTAVAIL, errno.ENETUNREACH, errno.EINVAL)
    return True
