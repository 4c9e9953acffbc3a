"""What a proxy adds to one request at a time."""

import itertools
import statistics
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from benchmarks import proxies, upstreams
from benchmarks.client import READ, TRIPLES, Client, triple
from benchmarks.daemon import daemon
from benchmarks.measure import HAPROXY, OURS, Figures, Measure
from benchmarks.processes import free_port

_BLOCK = 100
_WARM_UP_BLOCKS = 2
_names = itertools.count()


@contextmanager
def _ports(name: str, requests: int) -> Iterator[tuple[int, int]]:
    """The proxy's, and that of the Cortex behind it."""
    if name == OURS:
        port = free_port()  # By default, nothing but the daemon can reach Cortex.
        with daemon("cortex", upstreams.SMALL_STORE, {"upstreamPort": port}) as ours:
            yield ours.port, port
    else:
        addresses = proxies.addresses_for(requests)
        with upstreams.cortex(upstreams.SMALL_STORE) as cortex, proxies.haproxy(cortex.port, addresses) as proxy:
            yield proxy.port, cortex.port


def _times(client: Client, kind: str) -> list[float]:
    requests = [(READ, None) if kind == "read" else (TRIPLES, triple(f"new:{next(_names)}")) for _ in range(_BLOCK)]
    return [client.real(*request).ms for request in requests]


def _percentiles(blocks: Sequence[list[float]]) -> tuple[float, float]:
    cuts = statistics.quantiles(itertools.chain(*blocks[_WARM_UP_BLOCKS:]), n=100, method="inclusive")
    return cuts[49], cuts[98]


def _added(name: str, quick: bool) -> Figures:
    blocks = _WARM_UP_BLOCKS + (1 if quick else 30)
    figures = {}
    with _ports(name, 2 * blocks * _BLOCK) as (proxy, cortex), Client(proxy) as through, Client(cortex) as straight:
        for kind in ("read", "write"):
            turns = [(_times(straight, kind), _times(through, kind)) for _ in range(blocks)]
            direct, proxied = map(_percentiles, zip(*turns, strict=True))
            figures[f"direct {kind}, median"] = direct[0]
            figures[f"added to a {kind}, median"] = proxied[0] - direct[0]
            figures[f"added to a {kind}, 99th"] = proxied[1] - direct[1]
    return figures


MEASURES = [Measure("latency", "Added latency in ms, one connection", [OURS, HAPROXY], _added, ["cortex", "haproxy"])]
