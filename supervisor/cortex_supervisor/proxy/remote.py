"""Who may do what through the `remote` listener."""

import asyncio
import hashlib
import hmac
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress

import structlog

from cortex_supervisor.cortex.messages import Answer, Request
from cortex_supervisor.cortex.readonly import only_reads
from cortex_supervisor.errors import ConfigurationError
from cortex_supervisor.policy.verdict import Status
from cortex_supervisor.proxy import searching
from cortex_supervisor.proxy.incoming import Head, Incoming, TurnedAway, read_remote_head, read_target
from cortex_supervisor.settings import tokens
from cortex_supervisor.settings.models import Remote, RemoteClient
from cortex_supervisor.supervise.supervisor import Supervisor

log = structlog.get_logger()

STRANGER_SECONDS = 10.0
"""How long a connection may stay without showing a token."""
CROWD, CROWDED_SECONDS = 128, 2.0
"""With that many such connections, new ones get less time: each may fill memory with headers that never end."""
ANONYMOUS = Head(b"", 0, takes_fallbacks=True)
"""A request for `/health` with no token. Its body is never read."""
_SERVED = (("GET", "/health"), searching.SEARCH, searching.ENTITIES)


class Gate:
    """The clients and the certificate of one version of the settings. A reload makes a new one."""

    def __init__(self, remote: Remote) -> None:
        self.tls = _tls(remote) if remote.host else None
        self._clients = [
            (_digest(client.token.get_secret_value().encode()), client) for client in remote.clients if client.token
        ]

    def drop_revoked(self) -> list[str]:
        """Blocks. Shuts out the clients whose files no longer hold their tokens, and names them."""
        revoked = [
            client.name
            for _, client in self._clients
            if client.token and client.token_file
            if tokens.from_file(client.token_file) != client.token.get_secret_value()
        ]
        self._clients = [(digest, client) for digest, client in self._clients if client.name not in revoked]
        return revoked

    def admit(self, incoming: Incoming, peer: str) -> Head:
        """The request's head as Cortex is to see it, with the client's name and without its token."""
        client = self._identify(incoming.header(b"authorization"))
        if client is None:
            if _asks_for_health(incoming.method, incoming.target):
                return ANONYMOUS
            log.warning("a remote request had no valid token", peer=peer)
            raise TurnedAway(401, "AUTH_ERROR", "Send a token from supervisor.remote.clients as `Authorization`.")
        if client.read_only:
            path = read_target(incoming).partition("?")[0]
            if not (only_reads(incoming.method, path) or _reads_our_own(incoming.method, path)):
                raise TurnedAway(403, "FORBIDDEN", f"{client.name} is read-only, and this is not a known read.")
        return read_remote_head(incoming.headers, client.name)

    def _identify(self, authorization: str) -> RemoteClient | None:
        """The time that it takes tells nothing of any token: digests of one length are compared, and all of them."""
        scheme, _, rest = authorization.partition(" ")
        token = rest if scheme.lower() == "bearer" else authorization
        given = _digest(token.strip().encode(errors="surrogateescape"))
        matches = [client for digest, client in self._clients if hmac.compare_digest(digest, given)]
        return matches[0] if matches else None


class Strangers:
    """Connections that have shown no token yet, oldest first."""

    def __init__(self) -> None:
        self._waiting: dict[asyncio.Protocol, tuple[socket.socket, asyncio.TimerHandle]] = {}

    def add(self, protocol: asyncio.Protocol, connection: socket.socket) -> None:
        seconds = STRANGER_SECONDS if len(self._waiting) < CROWD else CROWDED_SECONDS
        self._waiting[protocol] = connection, asyncio.get_running_loop().call_later(seconds, self._expel, protocol)

    def discard(self, protocol: asyncio.Protocol) -> None:
        if found := self._waiting.pop(protocol, None):
            found[1].cancel()

    def expel_oldest(self) -> asyncio.Protocol | None:
        if oldest := next(iter(self._waiting), None):
            self._expel(oldest)
        return oldest

    def _expel(self, protocol: asyncio.Protocol) -> None:
        # By its socket, since it has no transport until a TLS handshake is over.
        with suppress(OSError):
            self._waiting[protocol][0].shutdown(socket.SHUT_RDWR)
        self.discard(protocol)


async def own_routes(
    status: Callable[[], Status], supervisor: Supervisor, _: asyncio.Transport, request: Request
) -> Answer:
    """Of health, the verdict alone: its reasons name paths and processes."""
    if not _reads_our_own(request.method, request.path):
        served = ", ".join(map(" ".join, _SERVED))
        return Answer.error(404, "NOT_FOUND", f"Of the supervisor's own routes, only {served} are served on this port.")
    if request.path != "/health":
        return await searching.answer(supervisor, request, is_remote=True)
    verdict = status()
    return Answer.of(503 if verdict is Status.UNHEALTHY else 200, {"status": verdict})


def _reads_our_own(method: str, path: str) -> bool:
    return ("GET" if method == "HEAD" else method, path) in _SERVED


def _asks_for_health(method: str, target: str) -> bool:
    return method in ("GET", "HEAD") and target.partition("?")[0] == "/health"


def _digest(token: bytes) -> bytes:
    return hashlib.sha256(token).digest()


def _tls(remote: Remote) -> ssl.SSLContext | None:
    if remote.cert_file is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(remote.cert_file, remote.key_file, password="")  # Or OpenSSL would prompt for one.
    except OSError as error:
        files = " and ".join(str(file) for file in (remote.cert_file, remote.key_file) if file)
        expected = "expected a certificate and its own key, in PEM form and with no passphrase"
        why = expected if isinstance(error, ssl.SSLError) else error.strerror
        raise ConfigurationError(
            f"cannot use {files} for TLS: {why}. Check supervisor.remote.certFile and keyFile."
        ) from None
    return context
