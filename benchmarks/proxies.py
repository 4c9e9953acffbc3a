"""The proxies that we compare with."""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import IPv4Address
from pathlib import Path

from benchmarks import peers
from benchmarks.processes import Server, free_port, scratch, serving
from cortex_supervisor.policy.allowance import BURST, PER_SECOND, RESERVE

_FIRST_SOURCE = IPv4Address("127.128.0.1")
"""The daemon's lanes begin at 127.0.0.2, and the benchmark's own client at 127.192.0.1."""
_HIGHEST_RATE = 30_000

_HAPROXY = """
global
  nbthread 1
  maxconn {maxconn}
  tune.pool-low-fd-ratio 90
  tune.pool-high-fd-ratio 95
defaults
  mode http
  timeout connect {connect_ms}ms
  timeout client 75s
  timeout server 60s
  retries {retries}
  retry-on conn-failure empty-response
  http-reuse always
listen cortex
  bind 127.0.0.1:{port}
  balance static-rr
  http-request disable-l7-retry if METH_POST
  default-server pool-purge-delay 1h
"""


def addresses_for(requests: int, seconds: float = 0) -> int:
    """How many source addresses let that many requests past Cortex's allowance within `seconds`."""
    return math.ceil(requests / (BURST - RESERVE + PER_SECOND * seconds))


def addresses_for_full_load(seconds: int) -> int:
    with_warm_up = seconds + 1
    return addresses_for(_HIGHEST_RATE * with_warm_up, with_warm_up)


@contextmanager
def haproxy(upstream: int, addresses: int = 1, *, connect_ms: int = 1000) -> Iterator[Server]:
    """It retries a refused connection every `connect_ms`, for as long as the daemon would hold the request."""
    port = free_port()
    head = _HAPROXY.format(port=port, maxconn=max(2048, addresses), connect_ms=connect_ms, retries=3000 // connect_ms)
    servers = [f"  server s{n} 127.0.0.1:{upstream} source {_FIRST_SOURCE + n}\n" for n in range(addresses)]
    with scratch() as home:
        config = home / "haproxy.cfg"
        config.write_text(head + "".join(servers))
        with serving([peers.find("haproxy"), "-db", "-f", config], port, home) as server:
            yield server


@contextmanager
def plain_aiohttp(upstream: int) -> Iterator[Server]:
    port = free_port()
    command = [sys.executable, "-I", str(Path(__file__).with_name("plain_proxy.py")), str(port), str(upstream)]
    with scratch() as home, serving(command, port, home) as server:
        yield server
