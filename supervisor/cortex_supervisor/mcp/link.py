"""The connection to the daemon. Every request that goes through it is harmless to repeat. Everything here blocks."""

import http.client
import json
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from ssl import SSLCertVerificationError
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import psutil

from cortex_supervisor import client
from cortex_supervisor.cortex.messages import BODY_LIMIT, as_json
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.files import real
from cortex_supervisor.launch.start import find_or_start

PATIENCE = 15.0
"""Seconds for which a request is tried again. Most clients give a call up after 60."""

_ANSWER_SECONDS = 40.0
_STOPPED_SECONDS = 2.0
"""A daemon that has been stopped is waited for this long, in case that is the first half of a restart."""
_PAUSE = 0.1
_LONGEST_NAME = 100


class Away(SupervisorError):
    """The daemon cannot be reached just now."""


class Reply(NamedTuple):
    status: int
    fields: dict[str, Any]


class LocalDaemon:
    """Finds the daemon of a data folder."""

    def __init__(self, config: Path | None) -> None:
        self._config = config
        self._layout = client.layout_of(config)
        self._is_in_background = False
        """Whether it was started in the background, which shows in its having the data folder's log open."""
        with suppress(SupervisorError):
            self.url()  # Finds that out now, because a dead daemon has no open files.

    def url(self, waited: float = 0) -> str:
        """A background daemon that was killed is started again, since nothing else would. A stopped one is not."""
        try:
            daemon = client.find(self._layout)
        except client.TimedOut as error:
            raise Away(str(error)) from None
        if daemon:
            with suppress(psutil.Error):
                files = psutil.Process(daemon.status["pid"]).open_files()
                self._is_in_background = str(real(self._layout.log)) in (file.path for file in files)
            return daemon.url
        was_killed = self._layout.contact.exists()  # A stop removes it.
        if was_killed and self._is_in_background:
            return find_or_start(self._config, PATIENCE)[0]
        error_type = Away if was_killed or waited < _STOPPED_SECONDS else SupervisorError
        what = "has died" if was_killed else "was stopped"
        raise error_type(f"the memory's daemon {what}. Ask the user to run `cortex-supervisor ensure`.")


class Link:
    def __init__(self, url: Callable[[float], str], token: str | None = None) -> None:
        """`url` is asked before each new connection, and is told how long the request has waited."""
        self._url = url
        self._headers: dict[str, str | bytes] = {"Content-Type": "application/json"}
        if token:
            self._headers["Authorization"] = f"Bearer {token}"
        self._connection: http.client.HTTPConnection | None = None
        self._base = ""

    def name_client(self, name: str) -> None:
        shown = "".join(each if each.isprintable() else " " for each in name[:_LONGEST_NAME]).strip()
        self._headers["X-Cortex-Client"] = (shown or "mcp").encode()

    def ask(self, method: str, target: str, document: object = None) -> Reply:
        body = None if document is None else as_json(document).encode()
        if body and len(body) > BODY_LIMIT:
            raise SupervisorError("a name or query is larger than the 1 MiB that Cortex takes. Shorten it.")
        started = time.monotonic()
        while True:
            kept, self._connection = self._connection, None
            try:
                return self._exchange(kept or self._connect(time.monotonic() - started), method, target, body)
            except Away:
                if time.monotonic() - started > PATIENCE:
                    raise
            if not kept:  # The daemon closes a connection that has been idle, and that is no reason to wait.
                time.sleep(_PAUSE)

    def _connect(self, waited: float) -> http.client.HTTPConnection:
        address = urlsplit(self._url(waited))
        kind = http.client.HTTPSConnection if address.scheme == "https" else http.client.HTTPConnection
        self._base = address.path.rstrip("/")
        return kind(address.netloc, timeout=_ANSWER_SECONDS)

    def _exchange(self, connection: http.client.HTTPConnection, method: str, target: str, body: bytes | None) -> Reply:
        try:
            connection.request(method, self._base + target, body, self._headers)
            response = connection.getresponse()
            reply = Reply(response.status, _fields(response.read()))
        except (OSError, http.client.HTTPException) as error:
            connection.close()
            kind = SupervisorError if isinstance(error, SSLCertVerificationError) else Away
            raise kind(f"no answer from the memory's daemon at {connection.host}:{connection.port}: {error}.") from None
        if not response.will_close:
            self._connection = connection
        if response.status == 504 or response.getheader("Retry-After"):
            time.sleep(_PAUSE)
            raise Away(f"the memory's daemon answered: {reply.fields.get('error', response.status)}")
        return reply


def _fields(body: bytes) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(document := json.loads(body), dict):
            return document
    return {}
