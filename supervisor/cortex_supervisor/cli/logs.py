"""`logs`: the daemon's recent events, and Cortex's output among them."""

import json
import re
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from cortex_supervisor import client
from cortex_supervisor.cli.common import config_option, examples, json_option
from cortex_supervisor.cli.terminal import coloured, printable, say
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.layout import Layout

Entry = dict[str, Any]

_LONG_POLL = 20
_LOOK_AGAIN = 0.25
_COLOURS = {"warning": "yellow", "error": "red", "critical": "red"}
_CORTEX_TIME = re.compile(r"^\d{4}-\d\d-\d\dT[\d:.]+Z +")
"""Cortex starts its lines with the time, which the entry already shows."""


@click.command(epilog=examples("logs", "logs -f", "logs -n 1000 --json"))
@config_option
@click.option("-f", "--follow", is_flag=True, help="Keep printing new entries, across restarts of the daemon.")
@click.option(
    "-n", "--lines", type=click.IntRange(0, 10**6), default=100, metavar="N", help="Entries to show. Default: 100."
)
@json_option
def logs(config: Path | None, follow: bool, lines: int, as_json: bool) -> None:
    """Show recent events and Cortex's output.

    With no daemon, shows the end of the log file that a daemon started by ensure has left. With --json, each entry
    is one object on a line of its own.
    """
    with suppress(KeyboardInterrupt):
        for entry in _entries(client.layout_of(config), lines, follow):
            click.echo(json.dumps(entry) if as_json else _as_text(entry))


def _entries(layout: Layout, lines: int, follow: bool) -> Iterator[Entry]:
    daemon, seen = None, 0
    try:
        daemon = client.connect(layout)
    except client.NotRunning:
        if layout.log.exists():
            say(f"No daemon is running. This is the end of {layout.log}:", err=True)
            yield from _tail(layout.log, lines)
        elif not follow:
            raise
    else:
        kept = daemon.get("logs?after=0&wait=0")["entries"]
        seen = kept[-1]["n"] if kept else 0
        yield from deque(kept, maxlen=lines)
    if follow:
        yield from _follow(layout, daemon, seen)


def _follow(layout: Layout, followed: client.Daemon | None, seen: int) -> Iterator[Entry]:
    waiting = False
    while True:
        try:
            # Found anew each time, so that the token never goes to whoever has the port after the daemon.
            daemon = client.connect(layout)
            if not followed or daemon.token != followed.token:
                followed, seen = daemon, 0
            entries = daemon.get(f"logs?after={seen}&wait={_LONG_POLL}")["entries"]
        except (client.NotRunning, client.NoAnswer):
            if not waiting:
                say("Waiting for the daemon...", err=True)
            waiting = True
            time.sleep(_LOOK_AGAIN)
            continue
        waiting = False
        for entry in entries:
            seen = entry["n"]
            yield entry


def _tail(file: Path, lines: int) -> Iterator[Entry]:
    try:
        with file.open(encoding="utf-8", errors="replace") as stream:
            last = deque(stream, maxlen=lines)
    except OSError as error:
        raise SupervisorError(f"cannot read {file}: {error.strerror}") from None
    for line in last:
        try:
            entry = json.loads(line)
        except ValueError:
            entry = None  # The text format, or a traceback.
        yield entry if isinstance(entry, dict) else {"event": line.removesuffix("\n")}


def _as_text(entry: Entry) -> str:
    fields = {key: value for key, value in entry.items() if key != "n"}
    when, level, event = (str(fields.pop(key, "")) for key in ("timestamp", "level", "event"))
    if not when:
        return printable(event)
    with suppress(ValueError):
        when = f"{datetime.fromisoformat(when).astimezone():%Y-%m-%d %H:%M:%S}"
    traceback = str(fields.pop("exception", "")).splitlines()
    if (text := fields.pop("line", fields.pop("message", None))) is not None:
        event += f": {_CORTEX_TIME.sub('', str(text))}"
    words = [event, *(f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in fields.items())]
    head = f"{printable(when)} {coloured(f'{printable(level):7}', _COLOURS.get(level))} {printable(' '.join(words))}"
    return "\n".join([head, *(f"    {printable(line)}" for line in traceback)])
