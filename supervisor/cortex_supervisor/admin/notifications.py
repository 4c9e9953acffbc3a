"""Sending what the alarm decides to the targets of `supervisor.notify`."""

import asyncio
import json
import re
import time
from collections import deque
from collections.abc import Iterable
from urllib.parse import urlsplit

import structlog

from cortex_supervisor.incidents import Incident, Incidents
from cortex_supervisor.policy.alarm import LASTING_SECONDS, Alarm, Notice
from cortex_supervisor.policy.retry import doubling
from cortex_supervisor.policy.verdict import Verdict
from cortex_supervisor.settings.current import Current
from cortex_supervisor.settings.models import Target
from cortex_supervisor.supervise import outside

log = structlog.get_logger()

ATTEMPTS = 20
ATTEMPT_SECONDS = 10.0
FIRST_PAUSE_SECONDS = 1.0
LONGEST_PAUSE_SECONDS = 300.0
MOST_WAITING = 20
LONGEST_MESSAGE = 1500

_WORTH_TELLING = ("repair", "snapshot", "journal", "archive", "loss", "update", "backup")
"""Kinds of incident, when they are bad news."""
_FINAL = re.compile(r"HTTP (?!408|429)[34]\d\d")


class Notifications:
    """Each target has its own line of messages, so that one which is down delays no other."""

    def __init__(self, current: Current, incidents: Incidents, told: Iterable[str]) -> None:
        self.alarm = Alarm(time.monotonic, told)
        self._current = current
        self._incidents = incidents
        self._waiting: dict[Target, deque[bytes]] = {}
        self._senders: set[asyncio.Task[None]] = set()

    def hear(self, incident: Incident) -> None:
        if not self._targets:
            return
        if incident["kind"] == "recovery" and (figures := incident.get("figures")):
            # A long one may have had no daemon to count its requests, or to tell of it.
            noticed = figures["empty"] or figures["failed"] or figures["seconds"] >= LASTING_SECONDS
            self.alarm.recovered(incident["message"], noticed=bool(noticed))
        elif incident["kind"] in _WORTH_TELLING and incident["level"] in ("warn", "bad"):
            self.alarm.event(incident["kind"], incident["message"])

    def observe(self, verdict: Verdict, url: str, tasks: asyncio.TaskGroup) -> None:
        for notice in self.alarm.observe(verdict) if self._targets else ():
            document = encode(notice, verdict.status, url)
            for target in self._targets:
                if target not in self._waiting:
                    self._waiting[target] = deque(maxlen=MOST_WAITING)
                    sender = tasks.create_task(self._send_all(target))
                    self._senders.add(sender)
                    sender.add_done_callback(self._senders.discard)
                self._waiting[target].append(document)

    async def finish(self, seconds: float) -> None:
        if self._senders:
            await asyncio.wait(self._senders, timeout=seconds)
        for sender in self._senders:
            sender.cancel()
        for target in self._waiting:
            if target in self._targets:
                self._note_lost(target, "the daemon stopped first")

    @property
    def _targets(self) -> tuple[Target, ...]:
        return self._current.settings.supervisor.notify

    async def _send_all(self, target: Target) -> None:
        waiting = self._waiting[target]
        while waiting:
            if error := await self._send_until_taken(target, waiting.popleft()):
                self._note_lost(target, error)
        del self._waiting[target]

    def _note_lost(self, target: Target, why: str) -> None:
        self._incidents.record("notify", f"A notification did not reach {name_of(target)}: {why}.", bad=True)

    async def _send_until_taken(self, target: Target, document: bytes) -> str | None:
        error = None
        for failures in range(ATTEMPTS):
            if failures:
                await asyncio.sleep(doubling(FIRST_PAUSE_SECONDS, failures - 1, LONGEST_PAUSE_SECONDS))
            if target not in self._targets:  # A reload has removed it.
                return None
            error = await send(target, document)
            if error is None or _FINAL.fullmatch(error):
                break
            log.warning("a notification failed", target=name_of(target), error=error, attempt=failures + 1)
        return error


def encode(notice: Notice, status: str, url: str) -> bytes:
    message = notice.message[:LONGEST_MESSAGE]
    document = {"kind": notice.kind, "message": message, "at": time.time(), "status": status, "url": url}
    return f"{json.dumps(document)}\n".encode()


async def send(target: Target, document: bytes) -> str | None:
    """One attempt. Returns what went wrong, if anything."""
    if target.url:
        return await outside.failure_of(outside.post(target.url.get_secret_value(), document), ATTEMPT_SECONDS)
    command = [word.get_secret_value() for word in target.command or ()]
    return await outside.failure_of(outside.run(command, document), ATTEMPT_SECONDS)


def name_of(target: Target) -> str:
    """Enough to tell targets apart, without the parts that may be secret."""
    if target.url:
        return f"the webhook at {urlsplit(target.url.get_secret_value()).hostname}"
    program = target.command[0].get_secret_value() if target.command else ""
    # A whole command line that was given as one word has its arguments here too.
    return f"the command {program.partition(' ')[0].rpartition('/')[2]}"
