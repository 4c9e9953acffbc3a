"""The HTTP server that clients reach: its connections and its limits."""

import asyncio
import logging
import re
import resource
import socket
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, cast

from aiohttp import StreamReader, web
from aiohttp.http import HttpProcessingError

from cortex_supervisor.cortex.messages import BODY_LIMIT, Answer, Request
from cortex_supervisor.cortex.routes import lookup
from cortex_supervisor.ownership.callers import FORBIDDEN_CODE, Callers, refusal
from cortex_supervisor.policy.budget import SMALL, Share
from cortex_supervisor.proxy.call import Client
from cortex_supervisor.proxy.idempotency import KEY_HEADER, Idempotency
from cortex_supervisor.proxy.incoming import TurnedAway, read_body, read_head, read_target, room_for_large_body
from cortex_supervisor.proxy.listener import Listener
from cortex_supervisor.proxy.outgoing import Verbatim, dated
from cortex_supervisor.proxy.proxy import Proxy
from cortex_supervisor.proxy.remote import ANONYMOUS, Gate, Strangers
from cortex_supervisor.proxy.traffic import Traffic
from cortex_supervisor.settings.current import Current
from cortex_supervisor.settings.hosts import is_loopback
from cortex_supervisor.settings.models import Limits

MOST_HEADERS = 100
LONGEST_HEADER = 16 * 1024
LONGEST_TARGET = 65_534  # As in Cortex.
IDLE_SECONDS = 75.0

_OURS = re.compile(r"/health(\?|$)|/_supervisor([/?]|$)")
_OPEN_TO_ALL = re.compile(r"(/health|/api/v1/health|/_supervisor/(health|metrics))(\?|$)")

OwnRoutes = Callable[[web.BaseRequest, Request], Awaitable[Answer | web.StreamResponse]]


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


class _Connections(web.Server):
    def __init__(self, handle: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]) -> None:
        super().__init__(
            handle,
            access_log=None,
            auto_decompress=False,
            keepalive_timeout=IDLE_SECONDS,
            lingering_time=2.0,
            max_headers=MOST_HEADERS,
            max_line_size=LONGEST_TARGET,
            max_field_size=LONGEST_HEADER,
        )
        self.open: set[asyncio.Protocol] = set()
        """From the moment that they are accepted."""
        self.unread: dict[web.RequestHandler, StreamReader] = {}
        """Bodies that we refused. aiohttp waits a while for the rest of each, even after its client has left."""
        self.strangers = Strangers()

    def __call__(self) -> web.RequestHandler:
        handler = super().__call__()
        self.open.add(handler)
        return handler

    def served_by(self, handle: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]) -> web.RequestHandler:
        """A connection with a handler of its own. That lasts for a request that outlives the connection."""
        usual, self.request_handler = self.request_handler, handle
        try:
            return self()
        finally:
            self.request_handler = usual

    def connection_lost(self, handler: web.RequestHandler, exc: BaseException | None = None) -> None:
        self.forget(handler)
        if body := self.unread.pop(handler, None):
            body.feed_eof()
        super().connection_lost(handler, exc)

    def forget(self, protocol: asyncio.Protocol) -> None:
        self.open.discard(protocol)
        self.strangers.discard(protocol)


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
        self.held = 0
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
        self._busy: set[web.RequestHandler] = set()
        # aiohttp would log the offending line of a malformed request, which may hold a credential.
        logging.getLogger("aiohttp.server").addFilter(
            lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))
        )
        # Counted apart, so that nobody on the network can use up the share of local clients.
        self._local = _Connections(self._handle)
        self._remote = _Connections(partial(self._handle, is_remote=True))

    def listen(self, listening: socket.socket) -> None:
        self._listeners.append(Listener(listening, self._accept, self._local.forget))

    def listen_remotely(self, listening: socket.socket) -> None:
        self._listeners.append(Listener(listening, self._accept_remote, self._remote.forget, lambda: self.gate.tls))

    async def hand_over(self, grace: float) -> None:
        """Leaves new connections in the kernel for the next daemon. Open ones get one more answer."""
        self._stop_accepting()
        deadline = time.monotonic() + grace
        while (self._local.open or self._remote.open) and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        for connection in (*self._local.connections, *self._remote.connections):
            if connection not in self._busy:
                connection.force_close()

    async def close(self, timeout: float) -> None:
        self._stop_accepting()
        self._local.pre_shutdown()
        self._remote.pre_shutdown()
        await asyncio.gather(self._local.shutdown(timeout), self._remote.shutdown(timeout))
        self._callers.close()

    def _stop_accepting(self) -> None:
        self._winding_down = True
        for listener in self._listeners:
            listener.stop()

    def _accept(self, connection: socket.socket, peer: Any) -> asyncio.Protocol:
        local, limit = self._local, self._current.settings.supervisor.limits.connections
        if len(local.open) < limit and (uid := self._callers.other_account(connection, peer)) is not None:
            return local.served_by(partial(self._handle, account=uid))
        return self._open_one(local, limit)

    def _check_account(self, incoming: web.BaseRequest, uid: int) -> None:
        """For each request, so that a reload applies to open connections too."""
        is_open = incoming.method in ("GET", "HEAD") and _OPEN_TO_ALL.match(incoming.raw_path)
        if not (is_open or self._callers.admits(uid, self._current.settings.supervisor.accounts)):
            raise TurnedAway(403, FORBIDDEN_CODE, refusal(uid))

    def _accept_remote(self, connection: socket.socket, _: Any) -> asyncio.Protocol:
        """At the limit, the connection that has gone longest without showing a token makes room."""
        remote, limit = self._remote, self._current.settings.supervisor.limits.connections
        if (descriptors := resource.getrlimit(resource.RLIMIT_NOFILE)[0]) != resource.RLIM_INFINITY:
            limit = min(limit, descriptors // 4)
        if len(remote.open) >= limit and (expelled := remote.strangers.expel_oldest()):
            remote.forget(expelled)
        protocol = self._open_one(remote, limit)
        remote.strangers.add(protocol, connection)
        return protocol

    def _open_one(self, connections: _Connections, limit: int) -> asyncio.Protocol:
        if len(connections.open) < limit:
            return connections()
        turned = TurnedAway(503, "TOO_MANY_CONNECTIONS", f"{limit} connections are open, which is limits.connections.")
        self._traffic.refusals[turned.code] += 1
        return _Full(turned.answer)

    async def _handle(
        self, incoming: web.BaseRequest, is_remote: bool = False, account: int | None = None
    ) -> web.StreamResponse:
        settings, connection = self._current.settings, incoming.protocol
        supervisor = settings.supervisor
        booked, share, answer_size = None, Share(self._proxy.budget), 0
        self._busy.add(connection)
        try:
            if account is not None:
                self._check_account(incoming, account)
            if not is_remote:
                head = read_head(incoming.raw_headers, settings.cortex.host, supervisor.allowed_hosts)
            elif (head := self.gate.admit(incoming)) is not ANONYMOUS:
                self._remote.strangers.discard(connection)
            target = read_target(incoming)
            if (size := head.body_size) > BODY_LIMIT:
                size = room_for_large_body(size, incoming.method, target, supervisor)
            if not (is_ours := _OURS.match(target)):
                booked = self._book(size, supervisor.limits)
            request = Request(incoming.method, target, head.lines, await read_body(incoming, size) if size else b"")
            if is_ours:
                answer = await (self._remote_routes if is_remote else self._own_routes)(incoming, request)
                if not isinstance(answer, Answer):
                    return answer
            else:
                self._held_bytes += len(request.body) - size  # A chunked body was booked at the limit.
                booked = len(request.body)
                client = _client(connection, share, head.takes_fallbacks, is_remote)
                if keys := incoming.headers.getall(KEY_HEADER, ()):
                    send = partial(self._proxy.answer, client=client)
                    answer = await self._idempotency.answer(request, keys, request.client if is_remote else "", send)
                else:
                    answer = await self._proxy.answer(request, client)
                answer_size = len(answer.body)
            return Verbatim(answer, incoming.keep_alive and not self._winding_down and head is not ANONYMOUS, share)
        except TurnedAway as turned:
            self._traffic.refusals[turned.code] += 1
            if turned.answer.status == 413:
                self._proxy.note_outcome(lookup(incoming.method, target.partition("?")[0]), head.lines, 413)
            if connection.transport and not incoming.content.is_eof():
                (self._remote if is_remote else self._local).unread[connection] = incoming.content
            return Verbatim(turned.answer, keep_alive=False)
        finally:
            self._busy.remove(connection)
            if share.size or answer_size > SMALL:
                share.resize(answer_size)
            if booked is not None:
                self.held -= 1
                self._held_bytes -= booked

    def _book(self, size: int, limits: Limits) -> int:
        is_full = self.held >= limits.held_requests or self._held_bytes + size > limits.held_bytes
        # The answer to a batch is larger than the batch, and cannot be turned away once that has taken effect.
        if is_full or (size > SMALL // 4 and self._proxy.budget.is_used_up):
            raise TurnedAway(503, "TOO_MANY_REQUESTS", "Too many requests are waiting for Cortex. Try again shortly.")
        self.held += 1
        self._held_bytes += size
        return size


def _client(connection: web.RequestHandler, share: Share, takes_fallbacks: bool, has_token: bool) -> Client:
    """One with a token gets lanes as a local one does."""
    peer = connection.peername
    remote = peer[0] if peer and not has_token and not is_loopback(peer[0]) else None
    return Client(lambda: connection.transport is None, share, remote, takes_fallbacks)
