"""Requests a second."""

from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks import BenchError, load, proxies, upstreams
from benchmarks.daemon import daemon
from benchmarks.measure import HAPROXY, MEMORY, OURS, RATE, THROTTLED, Figures, Measure, Target, figure, ratio
from benchmarks.processes import Server, resident_mib

AIOHTTP = "plain aiohttp"
_CROWDS = {f"{name}, {count:,} connections": (name, count) for count in (10, 100, 1000) for name in (OURS, HAPROXY)}


@contextmanager
def _before_nginx(name: str) -> Iterator[Server]:
    if name == OURS:
        with daemon("nginx") as ours:
            yield Server(ours.port, ours.pid)
    else:
        start = proxies.haproxy if name == HAPROXY else proxies.plain_aiohttp
        with upstreams.nginx() as nginx, start(nginx.port) as proxy:
            yield proxy


def _on_cortex(name: str, kind: load.Kind, seconds: int) -> Figures:
    if name == OURS:
        with daemon("cortex", upstreams.SMALL_STORE) as ours:
            return load.for_seconds(ours.port, kind, seconds).figures
    addresses = proxies.addresses_for_full_load(seconds)
    with upstreams.cortex(upstreams.SMALL_STORE) as cortex, proxies.haproxy(cortex.port, addresses) as proxy:
        tally = load.for_seconds(proxy.port, kind, seconds)
    if tally.throttled:
        raise BenchError(f"HAProxy's {addresses:,} addresses were too few for this machine: {tally}")
    return tally.figures


def _nginx_reads(name: str, quick: bool) -> Figures:
    with _before_nginx(name) as proxy:
        return load.for_seconds(proxy.port, "read", 1 if quick else 5).figures


def _connections(label: str, quick: bool) -> Figures:
    name, count = _CROWDS[label]
    with _before_nginx(name) as proxy:
        tally = load.for_seconds(proxy.port, "read", 1 if quick else 3, count)
        return tally.figures | {"99th percentile, ms": tally.p99_ms, MEMORY: resident_mib(proxy.pid)}


MEASURES = [
    Measure(
        "nginx-reads",
        "Reads, nginx as the upstream, 32 connections",
        [OURS, HAPROXY, AIOHTTP],
        _nginx_reads,
        ["nginx", "haproxy", "wrk"],
        [
            Target("Reads a second on nginx, against HAProxy", ratio(RATE, HAPROXY), "at least", 0.35, "times"),
        ],
    ),
    Measure(
        "cortex-reads",
        "Reads on Cortex for 60 s, 32 connections",
        [OURS, HAPROXY],
        lambda name, quick: _on_cortex(name, "read", 1 if quick else 60),
        ["cortex", "haproxy", "wrk"],
        [
            Target("Reads a second on Cortex, against HAProxy", ratio(RATE, HAPROXY), "at least", 0.6, "times"),
            Target("429s in those 60 s", figure(OURS, THROTTLED), "at most", 0),
        ],
        rounds=2,
    ),
    Measure(
        "cortex-creates",
        "Triple creates on Cortex, 32 connections",
        [OURS, HAPROXY],
        lambda name, quick: _on_cortex(name, "create", 1 if quick else 5),
        ["cortex", "haproxy", "wrk"],
        [
            Target(
                "Synced creates a second, against HAProxy's unsynced", ratio(RATE, HAPROXY), "at least", 0.55, "times"
            )
        ],
    ),
    Measure(
        "connections",
        "Reads by number of connections, nginx as the upstream",
        list(_CROWDS),
        _connections,
        ["nginx", "haproxy", "wrk"],
        rounds=2,
    ),
]
