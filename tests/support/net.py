"""Free ports, waiting on a condition, and a small HTTP client."""

import http.client
import itertools
import json as jsonlib
import os
import socket
import sys
import threading
import time
from dataclasses import dataclass
from email.message import Message

# Below the kernel's ephemeral range, so no outgoing connection takes a port between our check and its use.
_FIRST_PORT, _END_PORT, _BLOCK = 20000, 32768, 256
_ports = None
_claim = None
_ports_lock = threading.Lock()

_REQUESTS_PER_SOURCE = 90
_sources = itertools.count()
_NO_JSON = object()


def free_port():
    """A port that nothing holds and that no other test process will be given."""
    global _ports
    with _ports_lock:
        _ports = _ports or itertools.cycle(_claim_block())
        for port in itertools.islice(_ports, _BLOCK):
            with socket.socket() as probe:
                try:
                    probe.bind(("127.0.0.1", port))
                except OSError:
                    continue
                return port
    raise RuntimeError("every port of this process's block is in use")


def _claim_block():
    """A block belongs to the process that holds its first port, until that process ends."""
    global _claim
    starts = list(range(_FIRST_PORT, _END_PORT - _BLOCK, _BLOCK))
    offset = os.getpid() % len(starts)
    for start in starts[offset:] + starts[:offset]:
        _claim = socket.socket()
        try:
            _claim.bind(("127.0.0.1", start))
        except OSError:
            _claim.close()
        else:
            return range(start + 1, start + _BLOCK)
    raise RuntimeError("every block of test ports is claimed")


def wait_until(condition, *, timeout=20, what=""):
    """Polls until `condition()` is truthy, and returns that value."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what or condition}; last saw {value!r}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return value


@dataclass
class Answer:
    status: int
    headers: Message
    body: bytes

    @property
    def json(self):
        return jsonlib.loads(self.body)


class Http:
    """Opens a connection for each request, so threads can share it and it outlives restarts. It never resends."""

    def __init__(self, port, host="127.0.0.1", source=None, *, timeout=30):
        self.port = port
        self.host = host
        self.timeout = timeout
        self._sources = itertools.repeat(source)

    @classmethod
    def roaming(cls, port):
        """Stays under Cortex's allowance by moving to a fresh source address. Only Linux has more than one."""
        client = cls(port)
        if sys.platform == "linux":
            # Built from iterators alone, as a generator could not be shared between threads.
            fresh = (map(_source_address, _sources), itertools.repeat(_REQUESTS_PER_SOURCE))
            client._sources = itertools.chain.from_iterable(map(itertools.repeat, *fresh))
        return client

    def request(self, method, path, json=_NO_JSON, body=None, headers=None):
        """`json` is encoded and given its content type; `body` is sent as it is."""
        headers = dict(headers or {})
        if json is not _NO_JSON:
            body = jsonlib.dumps(json).encode()
            if "content-type" not in map(str.lower, headers):
                headers["Content-Type"] = "application/json"
        source = next(self._sources)
        connection = http.client.HTTPConnection(
            self.host, self.port, timeout=self.timeout, source_address=(source, 0) if source else None
        )
        try:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())
        finally:
            connection.close()

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, path, json=_NO_JSON, **options):
        return self.request("POST", path, json, **options)

    def delete(self, path, **options):
        return self.request("DELETE", path, **options)


def _source_address(number):
    """High in 127/8, away from the addresses that the proxy connects from."""
    return f"127.200.{number // 250 % 256}.{number % 250 + 1}"
