"""Sending what the alarm decides to the targets of `supervisor.notify`."""

import asyncio
import hashlib
import json
import re
import time
from collections.abc import Collection
from functools import cache, partial
from urllib.parse import urlsplit

import structlog

from cortex_supervisor.admin.last_run import Account, Run
from cortex_supervisor.incidents import Incident, Incidents
from cortex_supervisor.policy.alarm import LASTING_SECONDS, Alarm, Notice
from cortex_supervisor.policy.retry import doubling
from cortex_supervisor.policy.verdict import Verdict
from cortex_supervisor.settings.current import Current
from cortex_supervisor.settings.models import Settings, Target
from cortex_supervisor.supervise import outside

log = structlog.get_logger()

FAILURES_TO_REPORT = 5
ATTEMPT_SECONDS = 10.0
FIRST_PAUSE_SECONDS = 1.0
LONGEST_PAUSE_SECONDS = 300.0
MOST_WAITING = 20
LONGEST_MESSAGE = 1500
CLIENTS_PATIENCE = 5.0
"""Mayros gives up on a request after this long."""

_WORTH_TELLING = ("repair", "snapshot", "journal", "archive", "loss", "update", "backup")
"""Kinds of incident, when they are bad news."""
_FINAL = re.compile(r"HTTP (?!407|408|429)[34]\d\d")


class _Line:
    """Each target has its own, so that one which is down delays no other, and a new one hears of what stands."""

    def __init__(self, target: Target, account: Account) -> None:
        self.target = target
        self.alarm = Alarm(time.monotonic, account.told)
        self.waiting = list(account.waiting)
        """A message stays here until it has been taken or refused."""
        self.sender: asyncio.Task[None] | None = None
        for kind, message in account.untold:
            self.alarm.event(kind, message)


class Notifications:
    def __init__(self, current: Current, incidents: Incidents, last: Run) -> None:
        self._current = current
        self._incidents = incidents
        self._lines = {
            target: _Line(target, last.accounts.get(_digest(target), Account(told=last.told)))
            for target in current.settings.supervisor.notify
        }

    @property
    def accounts(self) -> dict[str, Account]:
        return {
            _digest(target): Account(told=sorted(line.alarm.told), untold=[*line.alarm.untold], waiting=line.waiting)
            for target, line in self._lines.items()
        }

    def hear(self, incident: Incident) -> None:
        if incident["kind"] == "recovery" and (figures := incident.get("figures")):
            # A long one may have had no daemon to count its requests, or to tell of it.
            unanswered, seconds = figures["empty"] + figures["failed"], figures["seconds"]
            waited = max(figures["slowestSeconds"], figures["frozenSeconds"])
            noticed = unanswered or seconds >= LASTING_SECONDS or waited >= CLIENTS_PATIENCE
            for line in self._lines_in_force():
                line.alarm.recovered(incident["message"], noticed=bool(noticed), harm=(unanswered, seconds))
        elif incident["kind"] in _WORTH_TELLING and incident["level"] in ("warn", "bad") and self._is_news(incident):
            for line in self._lines_in_force():
                line.alarm.event(incident["kind"], incident["message"])

    def observe(self, verdict: Verdict, unknown: Collection[str], url: str, tasks: asyncio.TaskGroup) -> None:
        encoded = cache(partial(encode, status=verdict.status, url=url))  # The same news has the same time.
        for line in self._lines_in_force():
            for notice in line.alarm.observe(verdict, unknown):
                line.waiting.append(encoded(notice).decode())
                if len(line.waiting) > MOST_WAITING:
                    del line.waiting[1]  # The first is being sent.
                    self._note_lost(line.target, "too many were waiting")
            if line.waiting and (line.sender is None or line.sender.done()):
                line.sender = tasks.create_task(self._send_all(line))

    async def finish(self, seconds: float) -> None:
        """What is not sent by then stays in `accounts`, for the next daemon."""
        if senders := [line.sender for line in self._lines.values() if line.sender]:
            await asyncio.wait(senders, timeout=seconds)
        for sender in senders:
            sender.cancel()

    def _lines_in_force(self) -> Collection[_Line]:
        targets = self._current.settings.supervisor.notify
        for removed in self._lines.keys() - targets:
            if sender := self._lines.pop(removed).sender:
                sender.cancel()
        self._lines |= {target: _Line(target, Account()) for target in targets if target not in self._lines}
        return self._lines.values()

    def _is_news(self, incident: Incident) -> bool:
        """Each daemon refuses anew a binary that was swapped in and cannot be run."""
        updates = [each for each in self._incidents.recent if each["kind"] == "update" and each["at"] < incident["at"]]
        return not updates or updates[-1]["message"] != incident["message"]

    async def _send_all(self, line: _Line) -> None:
        target, failures = line.target, 0
        while line.waiting:
            error = await send(target, line.waiting[0].encode(), self._current.settings)
            if error is None or _FINAL.fullmatch(error):
                del line.waiting[0]
                failures = 0
                if error:
                    self._note_lost(target, error)
                continue
            failures += 1
            log.warning("a notification failed", target=name_of(target), error=error, attempt=failures)
            if failures == FAILURES_TO_REPORT:
                message = f"A notification has not reached {name_of(target)} yet: {error}. It is tried until it does."
                self._incidents.record("notify", message, bad=True)
            await asyncio.sleep(doubling(FIRST_PAUSE_SECONDS, failures - 1, LONGEST_PAUSE_SECONDS))

    def _note_lost(self, target: Target, why: str) -> None:
        self._incidents.record("notify", f"A notification did not reach {name_of(target)}: {why}.", bad=True)


def _digest(target: Target) -> str:
    words = [word.get_secret_value() for word in (target.url, *(target.command or ())) if word]
    return hashlib.sha256(ascii(words).encode()).hexdigest()


def encode(notice: Notice, status: str, url: str) -> bytes:
    message = notice.message[:LONGEST_MESSAGE]
    document = {"kind": notice.kind, "message": message, "at": time.time(), "status": status, "url": url}
    return f"{json.dumps(document)}\n".encode()


async def send(target: Target, document: bytes, settings: Settings) -> str | None:
    """One attempt. Returns what went wrong, if anything."""
    if target.url:
        return await outside.failure_of(outside.post(target.url.get_secret_value(), document), ATTEMPT_SECONDS)
    command = [word.get_secret_value() for word in target.command or ()]
    return await outside.failure_of(outside.run(command, settings, document, may_linger=True), ATTEMPT_SECONDS)


def name_of(target: Target) -> str:
    """Enough to tell targets apart, without the parts that may be secret."""
    if target.url:
        return f"the webhook at {urlsplit(target.url.get_secret_value()).hostname}"
    program = target.command[0].get_secret_value() if target.command else ""
    # A whole command line that was given as one word has its arguments here too.
    return f"the command {program.partition(' ')[0].rpartition('/')[2]}"
