"""The few ways in which our tasks wait."""

import asyncio
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


class Changes:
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

    async def until(self, changes: Changes, condition: Callable[[], object]) -> None:
        started = time.monotonic()
        met = await changes.until(condition, self.left)
        self.left = max(0.0, self.left - (time.monotonic() - started)) if met else 0.0

    async def sleep(self, seconds: float) -> None:
        self.left = max(0.0, self.left - seconds)
        await asyncio.sleep(seconds)


async def in_thread(function: Callable[..., T], *arguments: object) -> T:
    """A thread cannot be stopped halfway, so a cancellation takes effect only once it has finished."""
    task = asyncio.ensure_future(asyncio.to_thread(function, *arguments))
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.gather(task, return_exceptions=True)
        raise


async def cancel(task: "asyncio.Task[object]") -> None:
    """Ends a task and waits for it. A fault that had already ended it is raised here."""
    task.cancel()
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()
