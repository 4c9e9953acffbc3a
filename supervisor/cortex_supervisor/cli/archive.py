"""What the commands on the archive share: reaching whoever has it, times, asking first, and showing an entry."""

import json
import math
import re
import sqlite3
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cortex_supervisor.cli.common import ending_on_sigterm, perform
from cortex_supervisor.cli.terminal import Progress, printable
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.layout import Layout

if TYPE_CHECKING:
    from cortex_supervisor.backup.stored import Stored

_SPAN = re.compile(r"(\d{1,9}(?:\.\d+)?) ?(s|m|min|h|d|w)")
_CLOCK = re.compile(r"(\d\d?)(:.+)")  # Without the colon, 10 may be a span that lacks its unit.
_UNITS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}
_NOUNS = {"triples": "triple", "memories": "memory", "proofs": "proof"}
_LONGEST_PART = 80
_HIDDEN = "(protected)"
_as_text = json.JSONEncoder(ensure_ascii=False).encode

TIME_FORMS = "a time such as 14:30 (today) or 2026-05-01T14:30, or a span back from now such as 90s, 2h or 3d"

dry_run_option = click.option("--dry-run", is_flag=True, help="Say what would change, and change nothing.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")


class _Time(click.ParamType[float]):
    name = "time"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        text = str(value).strip()
        if span := _SPAN.fullmatch(text):
            return max(0.0, time.time() - float(span[1]) * _UNITS[span[2]])
        try:
            if clock := _CLOCK.fullmatch(text):
                at = datetime.fromisoformat(f"2000-01-01T{clock[1]:0>2}{clock[2]}").timetz()
                given = datetime.combine(datetime.now(at.tzinfo), at)
            else:
                given = datetime.fromisoformat(text)
            first, second = sorted(given.replace(fold=fold).timestamp() for fold in (0, 1))
            local_time(second)
        except (ValueError, OverflowError):
            self.fail(f"expected {TIME_FORMS}", param, ctx)
        if first != second:
            both = f"{local_time(first)} or {local_time(second)}"
            self.fail(f"the clocks changed around {text}, so it could mean {both}. Give one of those", param, ctx)
        return max(0.0, first)


TIME = _Time()


def exact_time(at: float) -> str:
    """As TIME takes it."""
    return datetime.fromtimestamp(at, UTC).astimezone().isoformat(timespec="microseconds")


def local_time(at: float) -> str:
    """With its offset, so that it names one moment even in the hour that repeats in autumn."""
    return datetime.fromtimestamp(math.floor(at), UTC).astimezone().isoformat()


class Owner:
    """Whoever has the archive: the daemon or, with none running, this process for a moment."""

    def __init__(self, config: Path | None, *, may_be_new: bool = False) -> None:
        from cortex_supervisor.settings.load import load

        settings = load(config).settings
        self.layout = Layout(settings.cortex.data_dir)
        self.protected = settings.supervisor.protected_names
        self.backup_folder = settings.supervisor.backup.folder
        self._config = config
        if not may_be_new and not self.layout.data.exists():  # Looking must not make one at a mistyped path.
            raise SupervisorError(f"there is no data folder at {self.layout.data}. Check --config and cortex.dataDir.")

    def catch_up(self, *, whole: bool = True) -> Any:
        with Progress("Bringing the archive up to date"):
            return perform(self._config, "POST archive/complete" if whole else "POST archive/catch-up")

    def purge(self, up_to: int) -> Any:
        with Progress("Erasing, and rebuilding Cortex's stores"):
            return perform(self._config, "POST archive/purge", {"upTo": up_to})

    def carry_out(self, plan: Path, on_progress: Callable[[int], None]) -> Any:
        try:
            return perform(self._config, "POST restore", {"plan": plan.parent.name}, on_progress)
        except (SupervisorError, KeyboardInterrupt, SystemExit) as error:
            if plan.exists():  # It was not taken.
                raise
            goes_on = "The work has begun, and the daemon finishes it by itself, at its next start if need be."
            raise SupervisorError(f"{error}\n{goes_on}" if isinstance(error, SupervisorError) else goes_on) from None


@contextmanager
def failing_to(verb: str) -> Iterator[None]:
    """Words a fault of the disk, and cleans up if told to end."""
    try:
        with ending_on_sigterm():
            yield
    except BrokenPipeError:
        raise
    except (OSError, sqlite3.Error) as error:
        where = f"{error.filename}: " if isinstance(error, OSError) and error.filename else ""
        raise SupervisorError(f"cannot {verb}: {where}{getattr(error, 'strerror', None) or error}") from None


def confirm(question: str) -> None:
    try:
        if click.confirm(question, err=True):
            return
    except click.Abort:
        click.echo(err=True)
    raise SupervisorError("Nothing has changed. To go ahead without being asked, pass --yes.")


def in_words(counts: Mapping[str, int]) -> str:
    parts = [f"{count:,} {_NOUNS[store] if count == 1 else store}" for store, count in counts.items() if count]
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]])) or "nothing"


def entry_line(entry: "Stored", protected: Collection[str]) -> str:
    if triple := entry.triple():  # Most rows are these, and a document for each would double the time.
        parts = [*triple[:2], _HIDDEN if entry.is_protected(protected) else _as_text(triple.object)]
    else:
        fields = entry.document(protected)
        values = [_as_text(fields[name]) for name in ("data", "proof_data", "label") if name in fields]
        names = [fields[name] for name in ("entry_type", "proof_type") if name in fields]
        parts = names + ([_HIDDEN] if "protected" in fields else values)
    if len(line := "  ".join(parts)) > _LONGEST_PART:
        line = "  ".join([part if len(part) <= _LONGEST_PART else f"{part[:_LONGEST_PART]}..." for part in parts])
    return printable(f"{entry.kind:6}  {line}")
