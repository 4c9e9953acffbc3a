"""Our connections to one Cortex process, within its allowance. A restarted Cortex gets a new pool."""

import asyncio
import json
import math
import os
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial

from cortex_supervisor.cortex.messages import JSON_HEADER, Answer, Request
from cortex_supervisor.cortex.routes import API
from cortex_supervisor.policy.allowance import PER_SECOND
from cortex_supervisor.policy.scans import SECONDS_PER_TRIPLE
from cortex_supervisor.policy.silence import Silence
from cortex_supervisor.settings.current import Current
from cortex_supervisor.upstream.connection import Connection, Cut, Failure, OnLate, Recipient, Unsent
from cortex_supervisor.upstream.enclosure import Enclosure
from cortex_supervisor.upstream.lanes import Lanes
from cortex_supervisor.upstream.watchdog import Watchdog
from cortex_supervisor.waiting import Hold, Watch

IDLE_CONNECTIONS = 1024
OWN_ANSWER_BYTES = 1024**3
"""For our own requests, which must work whatever limit is set for clients."""
LONGEST_WRITE = 60.0
"""A write that Cortex has not answered after this long is a hang, because later writes are waiting for it."""
CHEAP_ROUTE = f"{API}/dag/stats"
"""Takes the graph's lock, as the health route does, but constant time. Old versions say 404, which is life too."""
UNREADABLE_PROOFS = "it cannot read its proofs"
_ONE_LANE_PROBE_SECONDS = 5.0
_SHORTEST_TIMEOUT = 0.05
_RETIRED = Cut("the connection is no longer needed")


class Throttled(Unsent):
    """Cortex's allowance is used up for longer than the request may wait."""

    def __init__(self, answer: Answer | None = None) -> None:
        super().__init__("Cortex's allowance of 100 requests a minute is used up")
        document = {"error": f"Rate limit exceeded. {self}.", "code": "RATE_LIMIT_EXCEEDED", "retry_after": 1}
        self.answer = answer or Answer.of(429, document).with_header("retry-after", 1)


class OutOfTime(Unsent):
    """The request's deadline passed before it could be sent."""


class ErrorAnswer(Failure):
    """Cortex answered one of our own requests with an error."""

    def __init__(self, request: Request, answer: Answer) -> None:
        super().__init__(f"{request.method} {request.path} got {answer.describe()}")


class Pool:
    def __init__(
        self,
        current: Current,
        host: str,
        port: int,
        watch: Watch | None = None,
        *,
        lanes: int = 1,
        owned: bool = False,
        triples: Callable[[], int] = lambda: 0,
        enclosure: Enclosure | None = None,
    ) -> None:
        self.host = host
        self.port = port
        self.owned = owned
        self.watch = watch or Watch()
        self.recoverable = owned and "--cluster" not in current.settings.supervisor.extra_args
        """Whether we will see this Cortex crash, and may then resend what it lost."""
        self.is_foreign = False
        """It has other data than the archive, so nothing that it takes may enter the archive."""
        self.lanes = Lanes(lanes, grows=current.settings.supervisor.lanes is None)
        self.closed = asyncio.Event()
        self.fault: str | None = None
        """Why the pool was closed, if Cortex was found at fault."""
        self.successes = 0
        self.storage_failures = Counter[str]()
        """For each store, the writes in a row that Cortex failed and blamed on its storage."""
        self.last_scan = 0.0
        """Seconds that Cortex's health route last needed to count the triples."""
        self.attempts_under_way = 0
        """Late writes included."""
        self.scans = 0
        """Clients' requests in flight that read the whole graph."""
        self._current = current
        self._triples = triples
        self._enclosure = enclosure
        self._connections: set[Connection] = set()
        self._idle: defaultdict[str | None, list[Connection]] = defaultdict(list)
        self._remote_of: dict[Connection, str] = {}
        self.silence = Silence(time.monotonic, _ONE_LANE_PROBE_SECONDS if lanes == 1 else 0.0)
        self._watchdog = Watchdog(
            self._connections, self.silence, self._probe, lambda: self.last_scan, self.watch.notify
        )

    @property
    def silent(self) -> bool:
        """Whether it has answered nothing for some seconds, not even a probe."""
        return self.silence.is_certain

    @property
    def scan_cost(self) -> float:
        """Seconds for a pass over the graph, as a list or a batch makes. It can grow much faster than we measure."""
        return max(self.last_scan, self._triples() * SECONDS_PER_TRIPLE)

    async def send(
        self,
        request: Request,
        timeout: float,
        hold: Hold | None,
        *,
        remote: str | None = None,
        on_late: OnLate | None = None,
        recipient: Recipient | None = None,
    ) -> Answer:
        """One attempt. With a `hold` it waits for the allowance and resends after a 429; without, it goes at once."""
        limit = self._current.settings.supervisor.limits.answer_bytes if hold else OWN_ANSWER_BYTES
        on_late = on_late and partial(self._watch, on_late)
        pause = 0.0
        while True:
            connection = self._reuse(remote, hold) or await self._connect(remote, hold, timeout)
            exchange = connection.exchange(request, timeout, limit, on_late, recipient)
            self._watchdog.wake()
            try:
                answer = await exchange
            except asyncio.CancelledError:
                connection.stop_waiting(exchange)
                raise
            self._watchdog.has_heard = True
            if answer.status != 429 or hold is None:
                self.successes += answer.status < 500
                return answer
            connection.allowance.observe(0)
            if pause >= hold.left:
                raise Throttled(answer)
            await hold.sleep(pause)
            pause = 0.1

    def anonymous_request(self, method: str, target: str) -> Request:
        return Request(method, target, f"host: {authority(self.host, self.port)}\r\n".encode())

    def own_request(self, method: str, target: str, document: object = None) -> Request:
        headers = self.anonymous_request(method, target).headers + JSON_HEADER
        if token := self._current.settings.cortex.auth_token:
            headers += f"authorization: {token.get_secret_value()}\r\n".encode()
        body = document if isinstance(document, bytes) else b"" if document is None else json.dumps(document).encode()
        return Request(method, target, headers, body)

    async def ask(
        self, method: str, path: str, document: object = None, *, timeout: float | None = None, or_missing: bool = False
    ) -> Answer:
        """A request of our own under /api/v1, which may use the reserve. Raises Failure for anything but a 2xx."""
        request = self.own_request(method, f"{API}/{path}", document)
        timeout = timeout or self._current.settings.supervisor.health.timeout_ms / 1000
        deadline = time.monotonic() + max(timeout, 2 / PER_SECOND)
        while (answer := await self.send(request, timeout, None)).status == 429 and time.monotonic() < deadline:
            await asyncio.sleep(1 / PER_SECOND)
        if not answer.ok and not (or_missing and answer.status == 404):
            raise ErrorAnswer(request, answer)
        return answer

    async def is_dead(self) -> bool:
        """After a broken connection: was that Cortex dying? Its sockets close a moment before its exit is seen."""
        if await self._closes_within(0.05):
            return True
        if await accepts(self.host, self.port, self._enclosure):
            return self.closed.is_set()
        if not self.owned:
            self.close("it no longer accepts connections")
        return await self._closes_within(2.0)

    def close(self, fault: str | None = None) -> None:
        if not self.closed.is_set():
            self.fault = fault
            self.closed.set()
            self._watchdog.stop()
            self.watch.notify()
        for connection in list(self._connections):
            connection.abort(Cut(f"Cortex is gone: {fault}" if fault else "Cortex is stopping"))

    def condemn_proofs(self) -> None:
        """No restart mends a store that opens and cannot be read, so the next child gets an empty one."""
        if self.recoverable:
            self.close(UNREADABLE_PROOFS)

    async def _probe(self) -> None:
        """Not among the `successes`, which excuse a Cortex that fails its health probes."""
        timeout = self._current.settings.supervisor.health.timeout_ms / 1000
        connection = self._reuse(None, None) or await self._connect(None, None, timeout)
        await connection.exchange(self.own_request("GET", CHEAP_ROUTE), timeout, OWN_ANSWER_BYTES, None, None)

    async def _closes_within(self, seconds: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.closed.wait()
        return self.closed.is_set()

    def _watch(self, on_late: OnLate, late: "asyncio.Future[Answer]") -> None:
        def ended(_: object) -> None:
            timer.cancel()
            self.attempts_under_way -= 1
            self.watch.notify()

        hang = f"it left a write unanswered for {LONGEST_WRITE:g} s"
        timer = asyncio.get_running_loop().call_later(LONGEST_WRITE, self.close, hang)
        self.attempts_under_way += 1
        late.add_done_callback(ended)
        on_late(late)

    def _reuse(self, remote: str | None, hold: Hold | None) -> Connection | None:
        """An idle connection whose lane can take one more request right now."""
        idle = self._idle.get(remote)
        while idle:
            connection = idle.pop()
            if not connection.usable:
                continue
            if connection.allowance.book(0.0) is not None:
                return connection
            if hold is None and self.lanes.count == 1:
                connection.allowance.spend()
                return connection
            connection.abort(_RETIRED)
        return None

    async def _connect(self, remote: str | None, hold: Hold | None, timeout: float) -> Connection:
        lane = self.lanes.of_remote(remote) if remote else self.lanes.next()
        allowance = self.lanes.allowance(lane)
        if hold is None:
            allowance.spend()
        elif (wait := allowance.book(hold.left)) is None:
            raise Throttled
        elif wait:
            started = time.monotonic()
            await self._closes_within(wait)
            hold.left = max(0.0, hold.left - (time.monotonic() - started))
        if self.closed.is_set():
            raise Unsent("Cortex is gone")
        connection = Connection(allowance, self._on_free)
        try:
            async with asyncio.timeout(timeout):
                await _open(connection, self.host, self.port, lane, self._enclosure)
        except OSError as error:
            allowance.refund()
            raise Unsent(f"cannot connect: {describe(error)}") from error
        if self.closed.is_set() or not connection.usable:
            connection.abort(_RETIRED)
            raise Unsent("Cortex closed the connection")
        self._connections.add(connection)
        if remote:
            self._remote_of[connection] = remote
        return connection

    def _on_free(self, connection: Connection) -> None:
        remote = self._remote_of.get(connection)
        if connection.closed:
            self._connections.discard(connection)
            if self._remote_of.pop(connection, None) and remote not in self._remote_of.values():
                self._idle.pop(remote, None)
        elif len(self._idle[remote]) < IDLE_CONNECTIONS:
            self._idle[remote].append(connection)
        else:
            connection.abort(_RETIRED)


@dataclass(slots=True)
class Sender:
    """How one attempt reaches Cortex."""

    pool: Pool
    timeout: float
    hold: Hold
    remote: str | None = None
    recipient: Recipient | None = None
    deadline: float = math.inf

    def send(self, request: Request, on_late: OnLate | None = None) -> Awaitable[Answer]:
        timeout = self.timeout
        if self.deadline < math.inf:
            timeout = min(timeout, max(self.deadline - time.monotonic(), _SHORTEST_TIMEOUT))
            self.hold.left = min(self.hold.left, timeout / 2)  # What it may wait for the allowance.
        return self.pool.send(
            request, timeout, self.hold, remote=self.remote, on_late=on_late, recipient=self.recipient
        )

    @asynccontextmanager
    async def preparing(self) -> AsyncIterator[None]:
        """For whatever must be done before the request is sent. Raises OutOfTime at the deadline."""
        try:
            async with asyncio.timeout(None if self.deadline == math.inf else self.deadline - time.monotonic()):
                yield
        except TimeoutError:
            raise OutOfTime("it is still busy with an earlier request") from None


async def _open(
    protocol: asyncio.Protocol, host: str, port: int, lane: str | None, enclosure: Enclosure | None
) -> asyncio.Transport:
    create = asyncio.get_running_loop().create_connection
    if enclosure:
        return (await create(lambda: protocol, sock=await enclosure.connect(host, port, lane)))[0]
    return (await create(lambda: protocol, host, port, local_addr=(lane, 0) if lane else None))[0]


async def accepts(host: str, port: int, enclosure: Enclosure | None = None) -> bool:
    """Whether anything listens there. A listener too busy to accept within a second is still one."""
    try:
        async with asyncio.timeout(1):
            transport = await _open(asyncio.Protocol(), host, port, None, enclosure)
    except OSError as error:
        return isinstance(error, TimeoutError)
    transport.close()
    return True


def describe(error: OSError) -> str:
    if isinstance(error, TimeoutError):
        return "timed out"
    return os.strerror(error.errno).lower() if error.errno and error.errno > 0 else str(error)


def authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
