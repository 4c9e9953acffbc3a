"""The HTTP server that clients reach: its connections and its limits."""

import asyncio
import re
import resource
import socket
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple, cast

from cortex_supervisor.cortex.messages import BODY_LIMIT, Answer, Request
from cortex_supervisor.cortex.routes import lookup
from cortex_supervisor.ownership.callers import FORBIDDEN_CODE, Callers, refusal
from cortex_supervisor.policy.budget import SMALL, Share
from cortex_supervisor.proxy.call import Client
from cortex_supervisor.proxy.connection import ClientConnection, dated
from cortex_supervisor.proxy.idempotency import Idempotency
from cortex_supervisor.proxy.incoming import Incoming, TurnedAway, read_head, read_target, room_for_large_body
from cortex_supervisor.proxy.listener import Listener
from cortex_supervisor.proxy.proxy import Proxy
from cortex_supervisor.proxy.remote import ANONYMOUS, Gate, Strangers
from cortex_supervisor.proxy.traffic import Traffic
from cortex_supervisor.settings.current import Current
from cortex_supervisor.settings.hosts import is_loopback
from cortex_supervisor.settings.models import Limits
from cortex_supervisor.waiting import cancel

_OURS = re.compile(r"/health(\?|$)|/_supervisor([/?]|$)")
_OPEN_TO_ALL = re.compile(r"(/health|/api/v1/health|/_supervisor/(health|metrics))(\?|$)")

OwnRoutes = Callable[[asyncio.Transport, Request], Awaitable[Answer | None]]
"""None says that the route has written its answer to the transport itself."""


class _Full(asyncio.Protocol):
    """Answers a connection past the limit. It stays open a moment, or unread input would reset it unanswered."""

    def __init__(self, answer: Answer) -> None:
        self._answer = answer

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.write(dated(self._answer).encode(connection=b"close"))
        if self._transport.can_write_eof():  # Not with TLS.
            self._transport.write_eof()
        asyncio.get_running_loop().call_later(1.0, self._transport.close)


class _Caller(NamedTuple):
    """Who is at the other end of a connection."""

    address: str
    is_elsewhere: bool = False
    """It is on another host, and has no token that would give it the lanes of a local client."""
    needs_token: bool = False
    other_account: int | None = None


class Server:
    def __init__(
        self,
        current: Current,
        proxy: Proxy,
        idempotency: Idempotency,
        own_routes: OwnRoutes,
        remote_routes: OwnRoutes,
        traffic: Traffic,
    ) -> None:
        self.gate = Gate(current.settings.supervisor.remote)
        self._held = 0
        self._held_bytes = 0
        self._current = current
        self._proxy = proxy
        self._idempotency = idempotency
        self._own_routes = own_routes
        self._remote_routes = remote_routes
        self._traffic = traffic
        self._callers = Callers()
        self._listeners: list[Listener] = []
        self._winding_down = False
        # Counted apart, so that nobody on the network can use up the share of local clients.
        self._local: set[ClientConnection] = set()
        self._remote: set[ClientConnection] = set()
        self._strangers = Strangers()
        self._unfinished: set[asyncio.Task[None]] = set()
        """The tasks of clients that have left."""

    def listen(self, listening: socket.socket) -> None:
        self._listeners.append(Listener(listening, self._accept, self._forget))

    def listen_remotely(self, listening: socket.socket) -> None:
        self._listeners.append(Listener(listening, self._accept_remote, self._forget, lambda: self.gate.tls))

    async def hand_over(self, grace: float) -> None:
        """Leaves new connections in the kernel for the next daemon. Open ones get one more answer."""
        self._stop_accepting()
        deadline = time.monotonic() + grace
        while (self._local or self._remote) and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        for connection in self._local | self._remote:
            connection.close_if_idle()

    async def close(self, timeout: float) -> None:
        await self.hand_over(0.0)
        if tasks := self._unfinished | {each.task for each in self._local | self._remote if each.task}:
            _, late = await asyncio.wait(tasks, timeout=timeout)
            await asyncio.gather(*map(cancel, late))
        self._callers.close()

    def _stop_accepting(self) -> None:
        self._winding_down = True
        for listener in self._listeners:
            listener.stop()

    def _accept(self, connection: socket.socket, peer: Any) -> asyncio.Protocol:
        if len(self._local) >= (limit := self._current.settings.supervisor.limits.connections):
            return self._turn_away(limit)
        account = self._callers.other_account(connection, peer)
        return self._open(self._local, _Caller(peer[0], not is_loopback(peer[0]), other_account=account))

    def _accept_remote(self, connection: socket.socket, peer: Any) -> asyncio.Protocol:
        """At the limit, the connection that has gone longest without showing a token makes room."""
        limit = self._current.settings.supervisor.limits.connections
        if (descriptors := resource.getrlimit(resource.RLIMIT_NOFILE)[0]) != resource.RLIM_INFINITY:
            limit = min(limit, descriptors // 4)
        if len(self._remote) >= limit and (expelled := self._strangers.expel_oldest()):
            self._forget(expelled)
        has_room = len(self._remote) < limit
        protocol = self._open(self._remote, _Caller(peer[0], needs_token=True)) if has_room else self._turn_away(limit)
        self._strangers.add(protocol, connection)
        return protocol

    def _open(self, among: set[ClientConnection], caller: _Caller) -> ClientConnection:
        among.add(connection := ClientConnection(partial(self._handle, caller), self._forget))
        return connection

    def _turn_away(self, limit: int) -> asyncio.Protocol:
        turned = TurnedAway(503, "TOO_MANY_CONNECTIONS", f"{limit} connections are open, which is limits.connections.")
        self._traffic.refusals[turned.code] += 1
        return _Full(turned.answer)

    def _forget(self, connection: asyncio.Protocol) -> None:
        self._strangers.discard(connection)
        if isinstance(connection, ClientConnection):
            self._local.discard(connection)
            self._remote.discard(connection)
            if connection.task:
                self._unfinished.add(connection.task)
                connection.task.add_done_callback(self._unfinished.discard)

    def _check_account(self, incoming: Incoming, uid: int) -> None:
        """For each request, so that a reload applies to open connections too."""
        is_open = incoming.method in ("GET", "HEAD") and _OPEN_TO_ALL.match(incoming.target)
        if not (is_open or self._callers.admits(uid, self._current.settings.supervisor.accounts)):
            raise TurnedAway(403, FORBIDDEN_CODE, refusal(uid))

    async def _handle(self, caller: _Caller, connection: ClientConnection, incoming: Incoming) -> None:
        share = Share(self._proxy.budget)
        try:
            if answer := await self._answer(caller, connection, incoming, share):
                await connection.send(answer, incoming, incoming.keep_alive and not self._winding_down)
            else:
                connection.transport.close()
        finally:
            if share.size:
                share.resize(0)

    async def _answer(
        self, caller: _Caller, connection: ClientConnection, incoming: Incoming, share: Share
    ) -> Answer | None:
        settings, booked = self._current.settings, None
        supervisor = settings.supervisor
        try:
            if caller.other_account is not None:
                self._check_account(incoming, caller.other_account)
            if not caller.needs_token:
                head = read_head(incoming.headers, settings.cortex.host, supervisor.allowed_hosts)
            elif (head := self.gate.admit(incoming, caller.address)) is ANONYMOUS:
                incoming.keep_alive = False
            else:
                self._strangers.discard(connection)
            target = read_target(incoming)
            if (size := head.body_size) > BODY_LIMIT:
                size = room_for_large_body(size, incoming.method, target, supervisor)
            if not (is_ours := _OURS.match(target)):
                booked = self._book(size, supervisor.limits)
            body = await connection.read_body(incoming, size) if size else b""
            request = Request(incoming.method, target, head.lines, body)
            if is_ours:
                routes = self._remote_routes if caller.needs_token else self._own_routes
                return await routes(connection.transport, request)
            self._held_bytes += len(body) - size  # A chunked body was booked at the limit.
            booked = len(body)
            remote = caller.address if caller.is_elsewhere else None
            client = Client(connection.is_gone, share, remote, head.takes_fallbacks)
            if head.keys:
                send, owner = partial(self._proxy.answer, client=client), request.client if caller.needs_token else ""
                answer = await self._idempotency.answer(request, head.keys, owner, send)
            else:
                answer = await self._proxy.answer(request, client)
            if share.size or len(answer.body) > SMALL:
                share.resize(len(answer.body))
            return answer
        except TurnedAway as turned:
            self._traffic.refusals[turned.code] += 1
            if turned.answer.status == 413:
                self._proxy.note_outcome(lookup(incoming.method, target.partition("?")[0]), head.lines, 413)
            incoming.keep_alive = False
            return turned.answer
        finally:
            if booked is not None:
                self._held -= 1
                self._held_bytes -= booked

    def _book(self, size: int, limits: Limits) -> int:
        is_full = self._held >= limits.held_requests or self._held_bytes + size > limits.held_bytes
        # The answer to a batch is larger than the batch, and cannot be turned away once that has taken effect.
        if is_full or (size > SMALL // 4 and self._proxy.budget.is_used_up):
            raise TurnedAway(503, "TOO_MANY_REQUESTS", "Too many requests are waiting for Cortex. Try again shortly.")
        self._held += 1
        self._held_bytes += size
        return size
