"""The process managers that we compare with, each running the real Cortex, and each of them behind HAProxy."""

import json
import shlex
import subprocess
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks import BenchError, peers
from benchmarks.daemon import daemon
from benchmarks.measure import OURS
from benchmarks.processes import accepts, end_family, environment, free_port, scratch, serving, wait_for
from benchmarks.proxies import haproxy
from benchmarks.upstreams import CORTEX_ENV, cortex_arguments, fill

PM2 = "pm2 + HAProxy"
SUPERVISORD = "supervisord + HAProxy"

_ADDRESSES = 64
_CONNECT_MS = 10
_SUPERVISORD = """
[supervisord]
nodaemon = true
childlogdir = %(here)s
[unix_http_server]
file = %(here)s/control.sock
[rpcinterface:supervisor]
supervisor.rpcinterface_factory = supervisor.rpcinterface:make_main_rpcinterface
[supervisorctl]
serverurl = unix://%(here)s/control.sock
[program:cortex]
command = {command}
autorestart = true
startsecs = 0
"""
# Each of these turns off one of pm2's calls to its makers.
_PM2_OFFLINE = {"PM2_DISCRETE_MODE": "true", "PM2_DISABLE_VERSION_CHECK": "true", "PM2_NO_INTERACTION": "true"}


class Stack(NamedTuple):
    """Whatever keeps Cortex running, and the port where clients reach it."""

    port: int
    pids: list[int]
    """All but Cortex. The first is Cortex's parent."""
    home: Path

    def cortex(self) -> psutil.Process:
        for child in psutil.Process(self.pids[0]).children():
            if "--db" in child.cmdline():
                return child
        raise BenchError("Cortex is not running")


@contextmanager
def supervisord(stored: int = 0) -> Iterator[Stack]:
    port = free_port()
    with scratch() as home:
        command = shlex.join([str(peers.find("cortex")), *cortex_arguments(port, fill(home / "data", stored))])
        config = home / "supervisord.conf"
        config.write_text(_SUPERVISORD.format(command=command.replace("%", "%%")))
        with serving([peers.find("supervisord"), "-c", config], port, home, CORTEX_ENV) as server:
            yield Stack(port, [server.pid], home)


@contextmanager
def pm2(stored: int = 0) -> Iterator[Stack]:
    port = free_port()
    with scratch() as home:
        arguments = cortex_arguments(port, fill(home / "data", stored))
        app = {"name": "cortex", "script": str(peers.find("cortex")), "args": arguments, "interpreter": "none"}
        (home / "apps.json").write_text(json.dumps({"apps": [app]}))
        (home / "touch").touch()  # Without it, pm2 takes this for a first run and checks for an update.
        env = environment(home) | CORTEX_ENV | _PM2_OFFLINE | {"PM2_HOME": str(home)}
        pid_file = home / "pm2.pid"
        try:
            command = [str(peers.find("pm2")), "start", "apps.json"]
            subprocess.run(command, cwd=home, env=env, stdout=subprocess.DEVNULL, check=True, timeout=90)
            wait_for(lambda: accepts(port), "pm2 to start Cortex")
            yield Stack(port, [int(pid_file.read_text())], home)
        finally:
            if pid_file.exists():
                end_family(int(pid_file.read_text()))


@contextmanager
def _behind_haproxy(manager: Callable[[int], AbstractContextManager[Stack]], stored: int) -> Iterator[Stack]:
    with manager(stored) as stack, haproxy(stack.port, _ADDRESSES, connect_ms=_CONNECT_MS) as proxy:
        yield Stack(proxy.port, [*stack.pids, proxy.pid], stack.home)


@contextmanager
def _ours(settings: dict[str, object] | None, stored: int) -> Iterator[Stack]:
    with daemon("cortex", stored, settings) as ours:
        others = [each.pid for each in psutil.Process(ours.pid).children() if each.pid != ours.cortex_pid()]
        yield Stack(ours.port, [ours.pid, *others], ours.home)


def stack(name: str, our_settings: dict[str, object] | None = None, stored: int = 0) -> AbstractContextManager[Stack]:
    if name == OURS:
        return _ours(our_settings, stored)
    return _behind_haproxy({PM2: pm2, SUPERVISORD: supervisord}[name], stored)
