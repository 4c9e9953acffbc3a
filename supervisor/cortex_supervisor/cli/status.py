"""`status`: a few aligned lines, the most important first."""

import shlex
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import click

from cortex_supervisor import client
from cortex_supervisor.cli.common import config_option, examples, json_option
from cortex_supervisor.cli.terminal import Progress, coloured, print_json, printable
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.files import read_record
from cortex_supervisor.launch import drift
from cortex_supervisor.layout import Layout
from cortex_supervisor.words import counted, crash_behind, describe_archive, duration, mebibytes

_COLOURS = {"healthy": "green", "degraded": "yellow", "unhealthy": "red"}
_INCIDENTS = 5


@click.command(epilog=examples("status", "status --json"))
@config_option
@json_option
def status(config: Path | None, as_json: bool) -> None:
    """Show the verdict, its reasons, the last day and recent incidents.

    Exits 0 whatever the verdict, and 1 if no daemon answers. Scripts that act on the verdict want healthcheck.
    """
    try:
        with Progress("Waiting for an answer"):
            document = client.status(config)
    except client.NotRunning as error:
        raise client.NotRunning(f"{error}{_last_daemon(client.layout_of(config))}") from None
    if as_json:
        print_json(document)
        return
    sections: dict[str, list[str]] = {
        "status": [document["status"], *(reason["message"] for reason in document["reasons"])],
        "outage": [_outage(outage)] if (outage := document.get("outage")) else [],
        "last day": list(_last_day(document, config)),
        "cortex": [", ".join(_cortex(document["cortex"]))],
        "warning": [str(warning)] if (warning := document["cortex"]["warning"]) else [],
        "mayros": drift.mayros_notes(config),
        "last exit": _last_exit(document),
        "writes": [_writes(document["journal"])],
        "archive": [describe_archive(document["archive"])],
        "backup": [_backup(backup) if (backup := document["backup"]) else "none are scheduled"],
        "breakers": [_breakers(document)],
        "checks": [_check(check) for check in document["checks"]],
        "dialect": [] if document["dialect"] == "auto" else [document["dialect"]],
        "daemon": [_daemon(document), *([f"{old} {drift.UPGRADE}"] if (old := drift.other_version(document)) else [])],
        "incidents": [_incident(incident) for incident in reversed(document["incidents"][-_INCIDENTS:])],
    }
    width = max(map(len, sections))
    for name, lines in sections.items():
        for number, line in enumerate(lines):
            label = "" if number else name
            colour = _COLOURS.get(line) if label == "status" else None
            click.echo(f"{label:{width}}  {coloured(printable(line), colour)}")


def _last_daemon(layout: Layout) -> str:
    with suppress(OSError, SupervisorError):
        ago = duration(time.time() - layout.last_run.stat().st_mtime)
        if (read_record(layout.last_run) or {}).get("stopped"):
            return f"\nThe last one was stopped {ago} ago."
        return f"\nThe last one was seen {ago} ago. It was killed, crashed or lost power."
    return ""


def _outage(outage: client.Outage) -> str:
    return f"for {duration(time.time() - outage['since'])} so far: {outage['cause']}"


def _last_day(document: client.Status, config: Path | None) -> Iterator[str]:
    """A daemon of an earlier release has none."""
    for note in document["lastDay"]["notes"] if "lastDay" in document else ():
        yield note["message"].partition("\n")[0]
        if undo := note.get("undo"):
            option = f" --config {shlex.quote(str(config))}" if config else ""
            later = "everybody's" if note["client"] is None else "that client's"
            yield f"To undo that, and {later} later changes: {undo}{option}"


def _cortex(cortex: client.CortexStatus) -> Iterator[str]:
    yield cortex["state"]
    if cortex["state"] == "running" and not cortex["owned"]:
        yield "attached (somebody else runs it)"
    if cortex["version"]:
        yield f"version {cortex['version']}"
    if cortex["pid"]:
        yield f"PID {cortex['pid']}"
    if cortex["uptimeSeconds"] is not None:
        yield f"up {duration(cortex['uptimeSeconds'])}"
    if cortex["memoryBytes"]:
        yield mebibytes(cortex["memoryBytes"])
    if cortex["restarts"]:
        yield counted(cortex["restarts"], "restart")


def _last_exit(document: client.Status) -> list[str]:
    last = crash_behind(document)
    return [last["description"], *(f"| {line}" for line in last["output"])] if last else []


def _writes(journal: client.JournalStatus) -> str:
    text = f"{journal['pending']:,} waiting" if journal["pending"] else "none waiting"
    if journal["pending"] and journal["oldestSeconds"] is not None:
        text += f" (the oldest for {duration(journal['oldestSeconds'])})"
    return text + (f", {journal['rejected']:,} rejected" if journal["rejected"] else "")


def _backup(backup: client.BackupStatus) -> str:
    last = f"the last was {duration(time.time() - backup['lastAt'])} ago" if backup["lastAt"] else "none yet"
    last = f"failing; {last}" if backup.get("error") else last
    shared = ", on the same disk as the data" if backup["lastAt"] and backup.get("sharesDisk") else ""
    return f"{last}, in {backup['folder']}{shared}"


def _breakers(document: client.Status) -> str:
    tripped = [f"{feature} {state}" for feature, state in document["breakers"].items() if state != "closed"]
    return ", ".join(tripped) or "all closed"


def _check(check: client.CheckStatus) -> str:
    result = {True: "passing", False: "failing", None: "not run yet"}[check["passing"]]
    return f"{check['name']}: {result}{' (critical)' if check['critical'] else ''}"


def _daemon(document: client.Status) -> str:
    life = "stopping" if document["stopping"] else f"up {duration(document['uptimeSeconds'])}"
    return f"{document['url']}, version {document['version']}, PID {document['pid']}, {life}"


def _incident(incident: client.Incident) -> str:
    headline = incident["message"].partition("\n")[0]
    age = f"{duration(time.time() - incident['at'])} ago"
    return f"{age:10}  {headline}" + (f" ({count} times)" if (count := incident.get("count")) else "")
