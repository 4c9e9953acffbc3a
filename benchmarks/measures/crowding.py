"""One client at its worst, and what the others feel."""

import json
import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from benchmarks import BenchError
from benchmarks.bystander import bystander
from benchmarks.client import READ, TRIPLES, Client, triple
from benchmarks.daemon import Upstream, daemon
from benchmarks.measure import Figures, Measure, Table, Target, figure
from benchmarks.processes import peak_mib, resident_mib, wait_for

_READ, _IN_AN_OUTAGE = "slowest read, ms", "64 batches of 1 MiB, in an outage"
_HEALTH, _PEAK, _HARM = "slowest `/health`, ms", "peak, MiB", "restarts and open breakers"


def _at_once(port: int, count: int, target: str, document: Callable[[int], object]) -> None:
    def send(number: int) -> int:
        with Client(port, timeout=300) as client:
            return client.send(target, document(number)).status

    with ThreadPoolExecutor(count) as threads:
        if failed := [status for status in threads.map(send, range(count)) if status >= 300]:
            raise BenchError(f"{len(failed)} of {count} requests failed, with {set(failed)}")


def _small_batches(port: int) -> None:
    _at_once(port, 500, f"{TRIPLES}/batch", lambda number: {"triples": [triple(f"batch:{number}")]})


def _lists(port: int) -> None:
    _at_once(port, 24, TRIPLES, lambda _: None)


def _slow_readers(port: int) -> None:
    with ExitStack() as stack:
        readers = [stack.enter_context(socket.create_connection(("127.0.0.1", port), 120)) for _ in range(37)]
        for reader in readers:
            reader.sendall(f"GET {TRIPLES}?limit=200000 HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        if b"HTTP/1.1 200" not in [reader.recv(12) for reader in readers]:
            raise BenchError("no reader got the long list")


def _large_batches(port: int) -> None:
    rows = [{"subject": "@", "predicate": "p", "object": row} for row in range(21_500)]
    body = json.dumps({"triples": rows}, separators=(",", ":")).encode()
    _at_once(port, 64, f"{TRIPLES}/batch", lambda number: body.replace(b"@", b"%d" % number))


_LOADS: dict[str, tuple[Upstream, Callable[[int], None]]] = {
    "500 batches of one triple": ("cortex", _small_batches),
    "24 lists with no filter": ("cortex", _lists),
    "37 slow readers of 40 MB": ("cortex", _slow_readers),
    _IN_AN_OUTAGE: ("none", _large_batches),
}


def _crowding(name: str, quick: bool) -> Figures:
    upstream, load = _LOADS[name]
    with daemon(upstream, 3000 if quick else 300_000) as ours:
        if upstream == "cortex":
            with Client(ours.port) as client:
                client.wait_for_cortex(READ)
        with (
            bystander(ours.port, "/health", lambda reply: reply.status == 200) as health,
            bystander(ours.port) as reads,
        ):
            load(ours.port)
            wait_for(lambda: upstream == "none" or not ours.status()["journal"]["pending"], "the queue to be delivered")
        time.sleep(1)
        status = ours.status()
        return {
            _HEALTH: health.slowest,
            _READ: reads.slowest,
            _HARM: status["cortex"]["restarts"] + sum(each["kind"] == "breaker" for each in status["incidents"]),
            _PEAK: peak_mib(ours.pid),
            "afterwards, MiB": resident_mib(ours.pid),
        }


def _worst(key: str) -> Callable[[Table], float]:
    return lambda table: max(figures[key] for figures in table.values())


MEASURES = [
    Measure(
        "crowding",
        "One client at its worst, at 300,000 triples",
        list(_LOADS),
        _crowding,
        ["cortex"],
        [
            Target("Slowest `/health` while one client does its worst", _worst(_HEALTH), "under", 1000, "ms"),
            Target(
                "One subject's look-up while 64 MiB queue in an outage",
                figure(_IN_AN_OUTAGE, _READ),
                "under",
                1000,
                "ms",
            ),
            Target("The daemon's memory while one client does its worst", _worst(_PEAK), "under", 300, "MiB"),
            Target("Restarts and open breakers meanwhile", _worst(_HARM), "at most", 0),
        ],
        rounds=1,
    )
]
