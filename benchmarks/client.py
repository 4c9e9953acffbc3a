"""One keep-alive connection, for set-up and for measures that time single requests."""

import http.client
import itertools
import json
import time
from ipaddress import IPv4Address
from typing import Any, NamedTuple, Self

from benchmarks import BenchError
from benchmarks.processes import wait_for
from cortex_supervisor.cortex.messages import FALLBACK_HEADER

TRIPLES = "/api/v1/triples"
READ = f"{TRIPLES}?subject=seed:1"
HEALTH = "/api/v1/health"

_REQUESTS_PER_ADDRESS = 90
_BATCH = 10_000
_addresses = itertools.count(int(IPv4Address("127.192.0.1")))


def triple(subject: str) -> dict[str, str]:
    return {"subject": subject, "predicate": "bench:is", "object": subject}


class Reply(NamedTuple):
    status: int
    fallback: str | None
    body: bytes
    ms: float

    @property
    def is_real(self) -> bool:
        return 200 <= self.status < 300 and self.fallback is None


class Client:
    """Moves to a fresh source address before Cortex's allowance for the last one runs out. It never resends."""

    def __init__(self, port: int, timeout: float = 60, name: str = "benchmark", key: str = "") -> None:
        self._headers = {"Content-Type": "application/json", "X-Cortex-Client": name}
        if key:
            self._headers["Authorization"] = f"Bearer {key}"
        self._port = port
        self._timeout = timeout
        self._connection: http.client.HTTPConnection | None = None
        self._sent = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection, self._sent = None, 0

    def send(self, target: str, document: object = None, *, method: str = "", strict: bool = False) -> Reply:
        """By default POST with a document, and GET without. Connecting is not timed."""
        body = document if document is None or isinstance(document, bytes) else json.dumps(document).encode()
        headers = self._headers | ({FALLBACK_HEADER: "off"} if strict else {})
        try:
            connection = self._connect()
            started = time.perf_counter()
            connection.request(method or ("POST" if body else "GET"), target, body, headers)
            response = connection.getresponse()
            answer = response.read()
        except BaseException:
            self.close()
            raise
        ms = 1000 * (time.perf_counter() - started)
        return Reply(response.status, response.getheader(FALLBACK_HEADER), answer, ms)

    def wait_for_cortex(self, target: str, document: object = None) -> Reply:
        """Until Cortex itself answers it, with all that was acknowledged."""

        def answered() -> Reply | None:
            reply = self.send(target, document, strict=True)
            return reply if reply.is_real else None

        return wait_for(answered, f"Cortex to answer {target}", 600)

    def real(self, target: str, document: object = None) -> Reply:
        reply = self.send(target, document, strict=True)
        if not reply.is_real:
            raise BenchError(f"{target} got {reply.status} (fallback: {reply.fallback}): {reply.body[:200]!r}")
        return reply

    def _connect(self) -> http.client.HTTPConnection:
        if self._connection is None or self._sent == _REQUESTS_PER_ADDRESS:
            self.close()
            source = (str(IPv4Address(next(_addresses))), 0)
            self._connection = http.client.HTTPConnection("127.0.0.1", self._port, self._timeout, source)
            self._connection.connect()
        self._sent += 1
        return self._connection


def ask(port: int, target: str, document: object = None) -> Any:
    with Client(port) as client:
        return json.loads(client.real(target, document).body)


def store_triples(port: int, prefix: str, count: int) -> None:
    for first in range(0, count, _BATCH):
        batch = [triple(f"{prefix}:{number}") for number in range(first, min(count, first + _BATCH))]
        ask(port, f"{TRIPLES}/batch", {"triples": batch})


def count_triples(port: int) -> int:
    return int(ask(port, "/api/v1/stats")["graph"]["triple_count"])
