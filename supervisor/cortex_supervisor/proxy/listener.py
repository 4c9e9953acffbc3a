"""Accepting connections.

The event loop's own server takes one for each of its turns. Under load a turn is long, and the last of a thousand
clients that connect together would wait for seconds.
"""

import asyncio
import socket
import ssl
from collections.abc import Callable
from typing import Any

import structlog

log = structlog.get_logger()

BACKLOG = 4096
AT_ONCE = 128
PAUSE_SECONDS = 0.5


class Listener:
    def __init__(
        self,
        listening: socket.socket,
        admit: Callable[[socket.socket, Any], asyncio.Protocol],
        lost: Callable[[asyncio.Protocol], None],
        tls: Callable[[], ssl.SSLContext | None] = lambda: None,
    ) -> None:
        """`lost` is told of a protocol from `admit` whose connection broke before it was made."""
        self._socket = listening
        self._admit = admit
        self._lost = lost
        self._tls = tls
        self._loop = asyncio.get_running_loop()
        self._connecting: set[asyncio.Task[None]] = set()
        self._stopped = False
        listening.setblocking(False)
        listening.listen(BACKLOG)
        self._resume()

    def stop(self) -> None:
        """The socket stays open, so new connections wait in the kernel."""
        if not self._stopped:
            self._stopped = True
            self._loop.remove_reader(self._socket.fileno())

    def _resume(self) -> None:
        if not self._stopped:
            self._loop.add_reader(self._socket.fileno(), self._accept)

    def _accept(self) -> None:
        for _ in range(AT_ONCE):
            try:
                connection, peer = self._socket.accept()
            except (BlockingIOError, ConnectionAbortedError):
                return
            except OSError as error:  # Out of descriptors or memory.
                log.error("cannot accept connections", error=error.strerror)
                self._loop.remove_reader(self._socket.fileno())
                self._loop.call_later(PAUSE_SECONDS, self._resume)
                return
            task = self._loop.create_task(self._connect(connection, self._admit(connection, peer)))
            self._connecting.add(task)
            task.add_done_callback(self._connecting.discard)

    async def _connect(self, connection: socket.socket, protocol: asyncio.Protocol) -> None:
        try:
            await self._loop.connect_accepted_socket(lambda: protocol, connection, ssl=self._tls())
        except OSError:
            connection.close()
            self._lost(protocol)
