import ctypes
import itertools
import os
import shutil
import signal
import subprocess

import hypothesis
import pytest

from tests.support import in_process
from tests.support.clock import FakeClock
from tests.support.daemon import Daemon
from tests.support.net import free_port

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")
# A shell tells what it runs in the background to ignore Ctrl-C, and the commands that we test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Backups then follow HOME, which each test moves.
os.environ.pop("XDG_STATE_HOME", None)


@pytest.fixture
def make_daemon(tmp_path):
    """Makes installations (see `Daemon`), and ends whatever they started."""
    made = []
    numbers = itertools.count()

    def make(*arguments, **options):
        made.append(Daemon(tmp_path / f"home{next(numbers)}", *arguments, **options))
        return made[-1]

    yield make
    for daemon in made:
        daemon.close()
    for daemon in made:
        assert "Traceback" not in daemon.log, daemon.log[-6000:]


@pytest.fixture
def own_loopback():
    """This thread and what it starts get a network of their own, in which the default ports are free."""
    ip = shutil.which("ip") or pytest.skip("a network namespace needs iproute2")
    free_port()  # The block of ports is claimed where other test processes can see that.
    libc, new_net = ctypes.CDLL(None), 0x40000000
    usual = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
    try:
        if libc.unshare(new_net):
            pytest.skip("a network namespace needs root")
        subprocess.run([ip, "link", "set", "lo", "up"], check=True)
        yield
        assert libc.setns(usual, new_net) == 0
    finally:
        os.close(usual)


@pytest.fixture
def bystander():
    """A live process that has nothing to do with Cortex."""
    with subprocess.Popen(["sleep", "600"]) as process:
        yield process
        process.kill()


@pytest.fixture
def wrapper(tmp_path):
    """Writes a launcher that runs a program as its own child, where a careful one would use `exec`."""

    def write(program):
        path = tmp_path / "wrapper"
        path.write_text(f'#!/bin/sh\n"{program}" "$@"\nexit $?\n')
        path.chmod(0o755)
        return path

    return write


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def start_here(make_daemon):
    yield from in_process.starter(make_daemon)
