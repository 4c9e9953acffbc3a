"""`logs`: the daemon's recent events, and Cortex's output among them."""

import json
import math
import re
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import Any

import click

from cortex_supervisor import client
from cortex_supervisor.cli.archive import TIME, TIME_FORMS
from cortex_supervisor.cli.common import config_option, examples, json_option
from cortex_supervisor.cli.terminal import Progress, coloured, printable, say
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.layout import Layout

Entry = dict[str, Any]

_MOST = 10**6
_LONG_POLL = 20
_LOOK_AGAIN = 0.25
_COLOURS = {"warning": "yellow", "error": "red", "critical": "red"}
_CORTEX_TIME = re.compile(r"^\d{4}-\d\d-\d\dT[\d:.]+Z +")
"""Cortex starts its lines with the time, which the entry already shows."""


@click.command(epilog=examples("logs", "logs -f", "logs --since 2h", "logs -n 1000 --json"))
@config_option
@click.option("-f", "--follow", is_flag=True, help="Keep printing new entries, across restarts of the daemon.")
@click.option(
    "-n",
    "--lines",
    type=click.IntRange(0, _MOST),
    metavar="N",
    help="Entries to show. Default: 100, or all with --since.",
)
@click.option("--since", type=TIME, help=f"From {TIME_FORMS}.")
@json_option
def logs(config: Path | None, follow: bool, lines: int | None, since: float | None, as_json: bool) -> None:
    """Show recent events, slow and failed requests, and Cortex's output.

    The daemon keeps its last 1,000 entries. One that ensure started also writes a log file, which is read for --since
    and when no daemon runs. With --json, each entry is one object on a line of its own.
    """
    if lines is None:
        lines = 100 if since is None else _MOST
    with suppress(KeyboardInterrupt):
        for entry in _entries(client.layout_of(config), lines, since, follow):
            click.echo(json.dumps(entry) if as_json else _as_text(entry))


def _entries(layout: Layout, lines: int, since: float | None, follow: bool) -> Iterator[Entry]:
    daemon, seen, latest = None, 0, deque[Entry](maxlen=lines)
    with Progress("Reading the log"):
        try:
            daemon = client.connect(layout)
        except client.NotRunning:
            if layout.log.exists():
                say(f"No daemon is running. This is the end of {layout.log}:", err=True)
                latest += _read(layout.log) if since is None else _logged_between(layout.log, since, math.inf)
            elif not follow:
                raise
        else:
            kept = daemon.get("logs?after=0&wait=0")["entries"]
            seen = kept[-1]["n"] if kept else 0
            latest += kept if since is None else _all_since(since, kept, layout.log)
    yield from latest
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


def _all_since(since: float, kept: list[Entry], file: Path) -> Iterator[Entry]:
    oldest = (_time_of(kept[0]) if kept else None) or math.inf
    earlier = list(_logged_between(file, since, oldest)) if since < oldest else []
    if since < oldest < math.inf and not earlier:
        begins = f"{datetime.fromtimestamp(oldest).astimezone():%Y-%m-%d %H:%M:%S}"
        say(f"What the daemon has kept begins at {begins}. Under systemd, journalctl has anything older.", err=True)
    return chain(earlier, _between(kept, since, math.inf))


def _logged_between(file: Path, since: float, until: float) -> Iterator[Entry]:
    files = (file.with_name(f"{file.name}{rotated}") for rotated in (".2", ".1", ""))
    return _between(chain.from_iterable(_read(each) for each in files if each.exists()), since, until)


def _between(entries: Iterable[Entry], since: float, until: float) -> Iterator[Entry]:
    """A line with no time of its own belongs to the entry before it."""
    at = 0.0
    for entry in entries:
        at = _time_of(entry) or at
        if since <= at < until:
            yield entry


def _time_of(entry: Entry) -> float | None:
    written = str(entry.get("timestamp") or entry.get("event")).partition(" ")[0]  # The text format begins with it.
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(written).timestamp()
    return None


def _read(file: Path) -> Iterator[Entry]:
    try:
        with file.open(encoding="utf-8", errors="replace") as stream:
            for line in stream:
                try:
                    entry = json.loads(line)
                except ValueError:
                    entry = None  # The text format, or a traceback.
                yield entry if isinstance(entry, dict) else {"event": line.removesuffix("\n")}
    except OSError as error:
        raise SupervisorError(f"cannot read {file}: {error.strerror}") from None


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
