"""A client that goes on asking while something else is measured."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.client import HTTPException

from benchmarks.client import READ, Client, Reply

_PAUSE = 0.01


@dataclass
class Waits:
    """From first asking until a right answer, however many tries that took."""

    ms: list[float] = field(default_factory=list)

    @property
    def slowest(self) -> float:
        return max(self.ms)

    @property
    def p99(self) -> float:
        return sorted(self.ms)[int(0.99 * len(self.ms))]


def has_the_triple(reply: Reply) -> bool:
    return reply.status == 200 and b'"object":"seed:1"' in reply.body


@contextmanager
def bystander(port: int, target: str = READ, is_right: Callable[[Reply], bool] = has_the_triple) -> Iterator[Waits]:
    """The waits are whole once the block has ended."""
    waits, done = Waits(), threading.Event()

    def ask() -> None:
        with Client(port, name="bystander") as client:
            since = time.monotonic()
            while True:
                with suppress(OSError, HTTPException):
                    if is_right(client.send(target)):
                        waits.ms.append(1000 * (time.monotonic() - since))
                        since = time.monotonic() + _PAUSE
                if done.wait(_PAUSE):
                    waits.ms.append(max(0.0, 1000 * (time.monotonic() - since)))
                    return

    with ThreadPoolExecutor(1) as thread:
        asking = thread.submit(ask)
        try:
            yield waits
        finally:
            done.set()
            asking.result()
