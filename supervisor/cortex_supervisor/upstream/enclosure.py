"""Keeps our Cortex out of everybody else's reach, since it has no authentication and accepts any `Host`.

It runs in a network namespace of its own. A socket belongs to the network in which it was made, so a small process in
there makes ours and passes them out, and no request is relayed.
"""

import asyncio
import errno
import inspect
import os
import secrets
import shutil
import socket
import subprocess
import sys
import threading
from array import array
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from cortex_supervisor.settings.models import Settings

_BATCH = 64
_PATIENCE = 10.0
_NETWORK_FLAGS = ("--p2p", "--cluster", "--mcp-oauth-issuer")


class Refused(OSError):
    """This machine gives us no namespace."""


def _make_sockets(batch: int, paths: list[str]) -> None:
    """The whole program of the process inside. It joins the namespaces at `paths`, or makes new ones.

    It answers on stdin: first with the namespaces or with why there are none, then each message with sockets.
    """
    import ctypes
    import fcntl
    import os
    import socket
    import struct

    new_user, new_net, set_flags, up = 0x10000000, 0x40000000, 0x8914, 1
    daemon, libc = socket.socket(fileno=0), ctypes.CDLL(None, use_errno=True)
    uid, gid = os.geteuid(), os.getegid()
    # In a user namespace, root would lose its access to other accounts' files.
    kinds = {"user": new_user, "net": new_net} if uid else {"net": new_net}

    def check(result: int) -> None:
        if result:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    try:
        if paths:
            for each, kind in zip([os.open(path, os.O_RDONLY) for path in paths], kinds.values(), strict=True):
                check(libc.setns(each, kind))
        else:
            check(libc.unshare(sum(kinds.values())))
            maps = {"setgroups": "deny", "uid_map": f"{uid} {uid} 1", "gid_map": f"{gid} {gid} 1"} if uid else {}
            for name, text in maps.items():
                os.write(os.open(f"/proc/self/{name}", os.O_WRONLY), text.encode())
            with socket.socket() as any_socket:
                fcntl.ioctl(any_socket, set_flags, struct.pack("16sH22x", b"lo", up))
        socket.send_fds(daemon, [b"."], [os.open(f"/proc/self/ns/{name}", os.O_RDONLY) for name in kinds])
    except OSError as error:
        daemon.send(str(error.strerror).lower().encode())
        return
    while daemon.recv(1):  # So it ends with the daemon.
        made = [socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK) for _ in range(batch)]
        socket.send_fds(daemon, [b"."], [each.fileno() for each in made])
        for unused in made:
            unused.close()


# An upgrade may remove our files, and the virtual environment's link to Python, while we run.
_SOURCE = f"{inspect.getsource(_make_sockets)}\nimport sys\n_make_sockets({_BATCH}, sys.argv[1:])"
_PROGRAM = (os.path.realpath(sys.executable), "-I", "-S", "-c", _SOURCE)


class Enclosure:
    """One namespace serves every child of a daemon, so that a restart does not wait for another."""

    def __init__(self, paths: Sequence[str] = ()) -> None:
        """Blocks, and raises OSError."""
        self._stock: deque[int] = deque()
        self._turn = asyncio.Lock()
        self._in_use = threading.Lock()
        self._namespaces = self._start(paths)
        self._paths = [f"/proc/{os.getpid()}/fd/{each}" for each in self._namespaces]
        self.entrance: list[str] = []
        """What to put before a command so that it runs inside, with the same PID."""

    @classmethod
    def make(cls) -> "Enclosure":
        """Raises Refused, or another OSError for trouble that may pass."""
        if sys.platform != "linux":
            raise Refused("only Linux has network namespaces")
        if not (nsenter := shutil.which("nsenter")):
            raise Refused("nsenter, of util-linux, is not installed")
        made = cls()
        *user, net = made._paths
        made.entrance = [nsenter, "--preserve-credentials", *(f"--user={path}" for path in user), f"--net={net}", "--"]
        if subprocess.run([*made.entrance, "/bin/sh", "-c", ":"], capture_output=True).returncode:
            made.close()
            raise Refused("nsenter cannot enter a network namespace")
        return made

    @classmethod
    def around(cls, pid: int) -> "Enclosure | None":
        """That of a child of an earlier run, if it has one. Raises OSError."""
        if sys.platform != "linux" or Path(f"/proc/{pid}/ns/net").samefile("/proc/self/ns/net"):
            return None
        return cls([f"/proc/{pid}/ns/{name}" for name in (("user", "net") if os.geteuid() else ("net",))])

    async def connect(self, host: str, port: int, source: str | None) -> socket.socket:
        while not self._stock:
            async with self._turn:
                if not self._stock:
                    await asyncio.to_thread(self._restock)
        made = socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP, self._stock.popleft())
        try:
            made.setblocking(False)
            if source:
                made.bind((source, 0))
            # On loopback the first call nearly always connects, and the second says so. The loop's way costs far more.
            if made.connect_ex((host, port)) and made.connect_ex((host, port)):
                await asyncio.get_running_loop().sock_connect(made, (host, port))
        except BaseException:
            made.close()
            raise
        return made

    def close(self) -> None:
        with self._in_use:
            self._stop()
            _close([*self._namespaces, *self._stock])
            self._namespaces.clear()
            self._stock.clear()

    def _restock(self) -> None:
        with self._in_use:
            if not self._namespaces:
                raise OSError("Cortex's network is closed")
            with suppress(OSError):
                self._fetch()
                return
            self._stop()  # It was killed or is stuck. The namespace lives on, since we hold it.
            _close(self._start(self._paths))
            self._fetch()

    def _fetch(self) -> None:
        self._line.send(b".")
        if not (sockets := self._receive()[1]):
            raise OSError("no socket can be had in Cortex's network")
        self._stock.extend(sockets)

    def _start(self, paths: Sequence[str]) -> list[int]:
        self._line, its_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._line.settimeout(_PATIENCE)
        with its_end:
            self._maker = subprocess.Popen(
                [*_PROGRAM, *paths],
                stdin=its_end.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"},
                cwd="/",
                start_new_session=True,
            )
        try:
            said, namespaces = self._receive()
            if not namespaces:
                raise Refused(f"this system refuses a network namespace ({said.decode() or 'with no reason'})")
        except OSError:
            self._stop()
            raise
        return namespaces

    def _receive(self) -> tuple[bytes, list[int]]:
        """Not `socket.recv_fds`, which drops its flags, so that a handover would inherit the descriptors."""
        said, passed, _, _ = self._line.recvmsg(256, socket.CMSG_SPACE(4 * _BATCH), socket.MSG_CMSG_CLOEXEC)
        return said, [each for *_, data in passed for each in array("i", data)]

    def _stop(self) -> None:
        self._line.close()
        self._maker.kill()
        self._maker.wait()


def needs_network(settings: Settings) -> str | None:
    """Why Cortex cannot do without the machine's network, as a clause."""
    supervisor = settings.supervisor
    if settings.cortex.p2p.enabled:
        return "cortex.p2p needs the machine's network"
    asked = [flag for flag in _NETWORK_FLAGS if flag in supervisor.extra_args]
    asked += [name for name in ("AINGLE_OAUTH_ISSUER",) if name in supervisor.env or name in os.environ]
    return f"{asked[0]} needs the machine's network" if asked else None


def random_address() -> tuple[str, int]:
    """One that a web page cannot guess, and that is no lane. macOS has only 127.0.0.1."""
    host = ".".join(["127", *(str(1 + secrets.randbelow(254)) for _ in range(3))])
    with socket.socket() as probe:
        try:
            probe.bind((host, 0))
        except OSError as error:
            if error.errno != errno.EADDRNOTAVAIL:
                raise
            probe.bind((host := "127.0.0.1", 0))
        return host, probe.getsockname()[1]


def _close(descriptors: Sequence[int]) -> None:
    for each in descriptors:
        os.close(each)
