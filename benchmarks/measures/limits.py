"""Past each limit, how quick the refusal is, and whether more of them cost memory."""

import http.client
import json
import socket
import statistics
import time
from contextlib import ExitStack

from benchmarks import BenchError, load
from benchmarks.client import TRIPLES, triple
from benchmarks.daemon import Daemon, daemon
from benchmarks.measure import Figures, Measure, Target
from benchmarks.processes import resident_mib
from cortex_supervisor.cortex.messages import BODY_LIMIT
from cortex_supervisor.settings.models import Journal, Limits

_SLOWEST = "refusal, 99th percentile, ms"
_FURTHER = "further after the refusals, MiB"
_CODES = {
    "`limits.connections`": "TOO_MANY_CONNECTIONS",
    "`limits.heldRequests`": "TOO_MANY_REQUESTS",
    "`limits.heldBytes`": "TOO_MANY_REQUESTS",
    "`journal.maxWrites`": "JOURNAL_FULL",
    "a body of 1 MiB": "PAYLOAD_TOO_LARGE",
}
_CREATE = json.dumps(triple("one-more")).encode()


def _post(body: bytes, length: int) -> bytes:
    head = f"POST {TRIPLES} HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\ncontent-length: {length}"
    return f"{head}\r\n\r\n".encode() + body


def _open(port: int, data: bytes) -> socket.socket:
    connection = socket.create_connection(("127.0.0.1", port), timeout=30)
    connection.sendall(data)
    return connection


def _refusal(port: int, request: bytes) -> tuple[object, float]:
    """The answer's error code, and the milliseconds from connecting to having read it."""
    started = time.perf_counter()
    with _open(port, request) as connection, http.client.HTTPResponse(connection) as response:
        response.begin()
        return json.loads(response.read()).get("code"), 1000 * (time.perf_counter() - started)


def _reach(limit: str, ours: Daemon, most_writes: int, held: ExitStack) -> bytes:
    """Takes the daemon to the limit, and returns a request that goes past it. A body one byte short is held."""
    limits = Limits()
    match limit:
        case "`limits.connections`":
            count, data = limits.connections, b""
        case "`limits.heldRequests`":
            count, data = limits.held_requests, _post(_CREATE[:-1], len(_CREATE))
        case "`limits.heldBytes`":
            count, data = limits.held_bytes // BODY_LIMIT, _post(b" " * (BODY_LIMIT - 1), BODY_LIMIT)
        case "`journal.maxWrites`":
            load.for_count(ours.port, "create", most_writes + load.CONNECTIONS)
            count, data = 0, b""
        case _:
            return _post(b"", BODY_LIMIT + 1)
    for _ in range(count):
        held.enter_context(_open(ours.port, data))
    return _post(_CREATE, len(_CREATE))


def _past(limit: str, quick: bool) -> Figures:
    most_writes = 500 if quick else Journal().max_writes
    with daemon("none", settings={"journal": {"maxWrites": most_writes}}) as ours, ExitStack() as held:
        idle = resident_mib(ours.pid)
        request = _reach(limit, ours, most_writes, held)
        time.sleep(1)  # For the daemon to read what was sent.
        at_limit = resident_mib(ours.pid)
        codes, times = zip(*(_refusal(ours.port, request) for _ in range(50 if quick else 5000)), strict=True)
        if set(codes) != {_CODES[limit]}:
            raise BenchError(f"past {limit}, the answers were {set(codes)} instead of {_CODES[limit]}")
        return {
            "at the limit, above idle, MiB": at_limit - idle,
            _SLOWEST: statistics.quantiles(times, n=100, method="inclusive")[98],
            _FURTHER: resident_mib(ours.pid) - at_limit,
        }


def _worst(what: str, key: str, bound: float, unit: str) -> Target:
    return Target(what, lambda table: max(row[key] for row in table.values()), "at most", bound, unit)


MEASURES = [
    Measure(
        "limits",
        "5,000 requests past each limit",
        list(_CODES),
        _past,
        ["wrk"],
        [
            _worst("Refusal past any limit, 99th percentile", _SLOWEST, 50, "ms"),
            _worst("Memory that 5,000 refusals add", _FURTHER, 10, "MiB"),
        ],
        rounds=1,
    )
]
