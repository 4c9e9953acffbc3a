"""Finding the running daemon and talking to it. This has to start quickly, so it uses the standard library alone."""

import http.client
import json
import os
import socket
import threading
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict
from urllib.parse import urlencode, urlsplit

from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.files import read_record
from cortex_supervisor.layout import Layout
from cortex_supervisor.ownership import presence
from cortex_supervisor.settings.locate import data_dir

TIMEOUT = 5.0
"""Seconds for an answer that takes no work."""

_POLL = 0.05
_MAX_ANSWER_BYTES = 64 * 1024 * 1024

Verdict = Literal["healthy", "degraded", "unhealthy"]


class Reason(TypedDict):
    code: str
    message: str
    severity: Verdict


class LastExit(TypedDict):
    code: int | None
    signal: str | None
    description: str
    output: list[str]


class CortexStatus(TypedDict):
    state: Literal["starting", "running", "backoff", "stopping", "updating", "failed", "absent"]
    owned: bool
    pid: int | None
    port: int | None
    version: str | None
    warning: str | None
    restarts: int
    uptimeSeconds: float | None
    memoryBytes: int | None
    cpuSeconds: float | None
    memoryFull: bool
    lastExit: LastExit | None
    openBecause: str | None


class JournalStatus(TypedDict):
    pending: int
    rejected: int
    unsaved: int
    oldestSeconds: float | None
    bytes: int
    limit: int


class ArchiveStatus(TypedDict):
    state: Literal["filling", "ready", "repairing"]
    triples: int
    memories: int
    proofs: int
    bytes: int
    reads: bool
    answers: dict[str, Literal["archive", "stale", "empty"]]


class BackupStatus(TypedDict):
    folder: str
    lastAt: float | None
    error: str | None
    sharesDisk: bool


class CheckStatus(TypedDict):
    name: str
    critical: bool
    passing: bool | None
    error: str | None


class Incident(TypedDict):
    at: float
    kind: str
    message: str
    level: Literal["good", "warn", "bad", "none"]
    count: NotRequired[int]
    output: NotRequired[list[str]]
    figures: NotRequired[dict[str, float]]
    cause: NotRequired[str]


class Outage(TypedDict):
    since: float
    cause: str


class Note(TypedDict):
    kind: str
    level: Literal["good", "warn", "bad", "none"]
    message: str
    client: NotRequired[str | None]
    undo: NotRequired[str]


class LastDay(TypedDict):
    outages: int
    outageSeconds: float
    notes: list[Note]


class Status(TypedDict):
    """The document at `/_supervisor/status`."""

    status: Verdict
    reasons: list[Reason]
    url: str
    pid: int
    version: str
    ready: bool
    stopping: bool
    uptimeSeconds: float
    dialect: Literal["auto", "cortex", "mayros"]
    cortex: CortexStatus
    breakers: dict[str, Literal["closed", "open", "half-open"]]
    journal: JournalStatus
    archive: ArchiveStatus
    backup: BackupStatus | None
    checks: list[CheckStatus]
    lanes: int
    outage: Outage | None
    lastDay: LastDay
    incidents: list[Incident]


class NotRunning(SupervisorError):
    """No daemon runs on this data folder."""


class NoAnswer(SupervisorError):
    """The request could not be sent, or no whole answer came back."""


class TimedOut(NoAnswer):
    """The time ran out first."""


class Unreachable(TimedOut):
    """A supervisor has the data folder, and there is no way to talk to it."""

    def __init__(self, message: str, pid: int | None = None) -> None:
        super().__init__(message)
        self.pid = pid


class TooOld(Unreachable):
    """The daemon is of a release that this one can only stop."""


@dataclass(frozen=True)
class Daemon:
    """A daemon that has shown itself to be the one in the contact file, so that it may be sent the token."""

    status: Status
    """As it was when the daemon was found."""
    url: str
    token: str = field(repr=False)
    contact: Mapping[str, Any] = field(default_factory=dict, repr=False)

    @property
    def displacement(self) -> str | None:
        """What it says if its files are no longer in the data folder."""
        return next((each["message"] for each in self.status["reasons"] if each.get("code") == "data_displaced"), None)

    def get(self, route: str, *, timeout: float = 60) -> Any:
        return self._ask("GET", route, None, timeout)

    def post(self, route: str, document: Mapping[str, object] | None = None) -> Any:
        """Waits as long as the work takes: the daemon has its own limits, which depend on its settings."""
        return self._ask("POST", route, json.dumps(document or {}).encode(), None)

    def perform(self, operation: str, arguments: Mapping[str, object]) -> Any:
        """`operation` is a method and a route, as `admin/operations.py` names them."""
        method, route = operation.split()
        return self.get(f"{route}?{urlencode(arguments)}") if method == "GET" else self.post(route, arguments)

    def _ask(self, method: str, route: str, body: bytes | None, timeout: float | None) -> Any:
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        try:
            code, answer = exchange(method, f"{self.url}/_supervisor/{route}", timeout, body, headers)
        except NoAnswer as error:
            raise NoAnswer(f"{error}. See `cortex-supervisor status` for what became of the daemon.") from None
        match answer:
            case dict() if code < 300:
                return answer
            case {"error": str(message)}:
                raise SupervisorError(message)
        raise SupervisorError(f"the daemon answered {code} and gave no reason; see `cortex-supervisor logs`")


def status(config: str | os.PathLike[str] | None = None) -> Status:
    """The daemon's status. Raises NotRunning if there is no daemon, and SupervisorError if it does not answer."""
    return connect(layout_of(config)).status


def layout_of(config: str | os.PathLike[str] | None) -> Layout:
    return Layout(data_dir(None if config is None else Path(config)))


def connect(layout: Layout, timeout: float = TIMEOUT) -> Daemon:
    if daemon := find(layout, timeout):
        return daemon
    raise NotRunning(
        f"no daemon is running on {layout.data}. Start one with `cortex-supervisor ensure`. "
        "If one is running, pass its --config, with the dataDir that it started with."
    )


def find(layout: Layout, timeout: float = TIMEOUT) -> Daemon | None:
    """None if there is no daemon. Raises TimedOut if there is one that does not answer or cannot be reached."""
    try:
        return _find(layout, timeout)
    except PermissionError:
        raise SupervisorError(
            f"cannot tell whether a daemon runs on {layout.data}: permission denied. Run this as the folder's owner."
        ) from None


def _find(layout: Layout, timeout: float) -> Daemon | None:
    deadline = time.monotonic() + timeout
    while not (daemon := _reach(layout, timeout)):
        if not presence.is_guarded(layout) and not presence.holder(layout):
            return None
        if (contact := read_contact(layout)) and "folder" not in contact and presence.holder(layout) == contact["pid"]:
            raise TooOld(
                f"the daemon (PID {contact['pid']}) is of version 0.1.0, which cannot hand over. This once, run "
                "`cortex-supervisor stop` and then `cortex-supervisor ensure`, or `systemctl restart` its unit. "
                "No write is lost, but connections are refused for a moment.",
                contact["pid"],
            )
        if time.monotonic() >= deadline:
            pid = presence.holder(layout)
            raise Unreachable(
                f"a supervisor{f' (PID {pid})' if pid else ''} has {layout.data}, but cannot be reached. It is still "
                f"starting, or is a command at work with no daemon, or {layout.contact} is lost or cannot be read. "
                "Try again as the folder's owner, or end it with `cortex-supervisor stop`.",
                pid,
            )
        time.sleep(_POLL)
    return daemon


def _reach(layout: Layout, timeout: float) -> Daemon | None:
    if not (contact := _own_contact(layout)):
        return None
    try:
        _, answer = exchange("GET", f"{contact['url']}/_supervisor/status", timeout)
    except TimedOut as error:
        if _exists(contact["pid"]):
            raise TimedOut(f"{error}. The daemon (PID {contact['pid']}) may be frozen or overloaded.") from None
        return None
    except NoAnswer:
        return None
    # A killed daemon leaves its file, and anybody may have the port now. Under socket activation it is a new daemon,
    # which our request has just started, so look at the file again.
    latest = _own_contact(layout)
    if latest and latest["url"] == contact["url"] and isinstance(answer, dict) and answer.get("pid") == latest["pid"]:
        document: Any = answer
        return Daemon(document, latest["url"], latest["token"], latest)
    return None


def _own_contact(layout: Layout) -> dict[str, Any] | None:
    contact = read_contact(layout)
    if contact and not (_exists(contact["pid"]) and presence.is_copied(layout, contact)):
        return contact
    return presence.lost_contact(layout)


def read_contact(layout: Layout) -> dict[str, Any] | None:
    match contact := read_record(layout.contact):
        case {"pid": int(pid), "url": str(), "token": str()} if 0 < pid < 2**31:
            return contact
    return None


def _exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


def exchange(
    method: str, url: str, timeout: float | None, body: bytes | None = None, headers: Mapping[str, str] = {}
) -> tuple[int, Any]:
    """The HTTP status, and the body as JSON or else None. It uses no proxy and follows no redirect."""
    parts = urlsplit(url)
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    failure = f"no answer from {parts.scheme}://{parts.netloc}"
    kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
    expired = threading.Event()

    def cut_off(link: socket.socket) -> None:
        expired.set()
        with suppress(OSError):
            link.shutdown(socket.SHUT_RDWR)

    try:
        with closing(kind(parts.netloc, timeout=timeout or TIMEOUT)) as connection:
            connection.connect()
            # A socket's own timeout is for each read, so it would let an answer trickle in for ever.
            connection.sock.settimeout(None)
            deadline = threading.Timer(timeout or threading.TIMEOUT_MAX, cut_off, [connection.sock])
            deadline.start()
            try:
                connection.request(method, target, body, headers)
                with connection.getresponse() as response:
                    content = response.read(_MAX_ANSWER_BYTES)
            finally:
                deadline.cancel()
                deadline.join()
    except TimeoutError:
        expired.set()
    except (OSError, UnicodeError, http.client.HTTPException) as error:
        if not expired.is_set():
            raise NoAnswer(f"{failure}: {_cause(error)}") from None
    if expired.is_set():
        raise TimedOut(f"{failure} within {timeout or TIMEOUT:.3g} s")
    try:
        return response.status, json.loads(content)
    except (ValueError, RecursionError):
        return response.status, None


def _cause(error: Exception) -> str:
    if isinstance(error, http.client.RemoteDisconnected | http.client.IncompleteRead):
        return "the connection was closed"
    if isinstance(error, http.client.BadStatusLine):
        return "it does not speak HTTP"
    return getattr(error, "strerror", None) or str(error)
