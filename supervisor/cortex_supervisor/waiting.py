"""The few ways in which our tasks wait."""

import asyncio
import math
import time
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

# The event loop shares the GIL with every thread that parses, so there are only two. Each has its own sizes, so that
# an ordinary body never waits behind many huge ones.
_PARSES_ORDINARY, _PARSES_HUGE = ThreadPoolExecutor(1, "parser"), ThreadPoolExecutor(1, "parser-of-huge")
_HUGE = 64 * 1024
SLIGHT = 2048
"""The loop may parse this much itself, even for all the requests that it holds in one turn."""


class Watch:
    """Lets tasks wait for any condition on shared state. Whoever changes that state calls `notify`."""

    def __init__(self) -> None:
        self._waiters: dict[asyncio.Future[None], Callable[[], object]] = {}
        self._check_is_due = False

    def notify(self) -> None:
        # One check for each turn of the loop, however many changes it brought.
        if self._waiters and not self._check_is_due:
            self._check_is_due = True
            asyncio.get_running_loop().call_soon(self._check)

    async def until(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        """Returns with the condition true, or with False once the time is up."""
        if condition():
            return True
        try:
            async with asyncio.timeout(timeout):
                while not condition():
                    waiter = asyncio.get_running_loop().create_future()
                    self._waiters[waiter] = condition
                    try:
                        await waiter
                    finally:
                        del self._waiters[waiter]
        except TimeoutError:
            return bool(condition())
        return True

    def _check(self) -> None:
        self._check_is_due = False
        for waiter, condition in self._waiters.items():
            if not waiter.done() and condition():
                waiter.set_result(None)


class Hold:
    """All the waiting that one request may still do."""

    __slots__ = ("left",)

    def __init__(self, seconds: float) -> None:
        self.left = seconds

    async def until(self, watch: Watch, condition: Callable[[], object], at_most: float = math.inf) -> None:
        started, allowed = time.monotonic(), max(0.0, min(self.left, at_most))
        met = await watch.until(condition, allowed)
        self.left = max(0.0, self.left - (time.monotonic() - started if met else allowed))

    async def sleep(self, seconds: float) -> None:
        self.left = max(0.0, self.left - seconds)
        await asyncio.sleep(seconds)


async def parsing(size: int, function: Callable[..., T], *arguments: object) -> T:
    """Runs a function that reads `size` bytes of JSON in Python, without holding up the event loop."""
    if size <= SLIGHT:
        return function(*arguments)
    thread = _PARSES_HUGE if size > _HUGE else _PARSES_ORDINARY
    return await asyncio.get_running_loop().run_in_executor(thread, function, *arguments)


async def in_thread(function: Callable[..., T], *arguments: object, on: Executor | None = None) -> T:
    """A thread cannot be stopped halfway, so a cancellation takes effect only once it has finished."""
    outcome = asyncio.get_running_loop().run_in_executor(on, function, *arguments)
    try:
        return await asyncio.shield(outcome)
    except asyncio.CancelledError:
        await asyncio.gather(outcome, return_exceptions=True)
        raise


async def cancel(task: "asyncio.Task[object]") -> None:
    """Ends a task and waits for it. A fault that had already ended it is raised here."""
    task.cancel()
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()


def uptime() -> float:
    """Unlike `time.monotonic`, it goes on while the machine sleeps."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))
