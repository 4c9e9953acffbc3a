import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count

import pytest

from tests.support.api import FALLBACK, TRIPLES, triple
from tests.support.net import wait_until


class Manager:
    """systemd's end of NOTIFY_SOCKET. A thread reads it, since the kernel queues only a few datagrams."""

    def __init__(self, address):
        self.address = address
        self.messages = []
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.bind(address.replace("@", "\0"))
        self._reader = threading.Thread(target=self._read)
        self._reader.start()

    def wait_for(self, name, value="", *, after=0):
        """The first message from number `after` on in which `name` starts with `value`."""

        def found():
            return next((each for each in self.messages[after:] if name in each and each[name].startswith(value)), None)

        return wait_until(found, timeout=60, what=f"{name}={value}")

    def close(self):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as last:
            last.sendto(b"", self._socket.getsockname())
        self._reader.join()
        self._socket.close()

    def _read(self):
        while datagram := self._socket.recv(65536):
            self.messages.append(dict(line.split("=", 1) for line in datagram.decode().split("\n")))


@pytest.fixture
def make_manager():
    made = []
    yield lambda address: made.append(Manager(address)) or made[-1]
    for manager in made:
        manager.close()


@pytest.fixture
def systemd_program():
    return lambda name: shutil.which(name) or pytest.skip(f"{name} is missing: install systemd")


@pytest.fixture
def writing():
    """Four clients write all through the block and never resend. Any failure or fallback fails the test."""

    @contextmanager
    def write(http):
        written, numbers, done = [], count(), threading.Event()

        def client():
            while not done.wait(0.04):
                name = str(next(numbers))
                answer = http.post(TRIPLES, triple(name))
                assert (answer.status, answer.headers[FALLBACK]) == (201, None), answer
                written.append(name)

        def some_more():
            enough = len(written) + 8
            wait_until(lambda: len(written) >= enough or any(each.done() for each in clients), timeout=60)

        with ThreadPoolExecutor(4) as pool:
            clients = [pool.submit(client) for _ in range(4)]
            try:
                some_more()
                yield written
                some_more()
            finally:
                done.set()
        for each in clients:
            each.result()

    return write
