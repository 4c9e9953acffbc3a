"""`backup` and `export`: copies of what is stored."""

import gzip
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import click

from cortex_supervisor.cli.archive import Owner, failing_to, in_words
from cortex_supervisor.cli.common import FILE, config_option, examples, json_option
from cortex_supervisor.cli.terminal import Progress, report, say
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.layout import Layout
from cortex_supervisor.words import counted, mebibytes

_NOT_HELD = "It does not hold the settings, Cortex's secrets, or Cortex's own history of actions."


@click.command(epilog=examples("backup ~/cortex.sqlite.gz"))
@config_option
@click.argument("file", type=FILE)
@json_option
def backup(config: Path | None, file: Path, as_json: bool) -> None:
    """Save the contents and their history in one file.

    The file is checked, can be read only by you, and replaces FILE only once it is whole. Clients can go on writing.
    Works with or without a daemon.
    """
    from cortex_supervisor.backup.file import SQLITE_MAGIC, write

    owner = Owner(config)
    with failing_to("make the backup"):
        destination = _destination(file, owner.layout, SQLITE_MAGIC)
        owner.catch_up()
        with Progress("Backing up") as progress:
            counts = write(owner.layout, destination, progress.show)
        size = destination.stat().st_size
    shown = mebibytes(size) if size >= 1024**2 else f"{size / 1024:,.0f} KiB"
    held = in_words({store: count for store, count in counts.items() if store != "notRestorable"})
    text = f"Backed up {held}, with the history, to {file} ({shown})"
    if lacking := counts["notRestorable"]:
        text += f".\nWarning: {counted(lacking, 'item')} in it cannot be restored, as no request makes the same."
    else:
        text += ", and checked it."
    report({"file": str(destination), "bytes": size, **counts}, f"{text}\n{_NOT_HELD}", as_json=as_json)


@click.command(epilog=examples("export", "export cortex.jsonl", "export cortex.jsonl.gz"))
@config_option
@click.argument("file", type=FILE, required=False)
@click.option("--json", "as_json", is_flag=True, help="With FILE, print the counts as JSON.")
def export(config: Path | None, file: Path | None, as_json: bool) -> None:
    """Write the present contents as JSON Lines.

    To FILE, with gzip if its name ends in .gz, or else to standard output. Values under protected names are included.
    Works with or without a daemon.
    """
    from cortex_supervisor.backup.exports import LINE_START, line_of
    from cortex_supervisor.backup.records import reading

    owner, left_out = Owner(config), 0
    with failing_to("export"):
        destination = None if file is None or file == Path("-") else _destination(file, owner.layout, LINE_START)
        owner.catch_up()
        with (
            _output(destination, owner.layout) as out,
            reading(owner.layout.archive) as records,
            Progress("Exporting") as progress,
        ):
            counts = records.count()
            for entry in progress.through(records.present(), sum(counts.values())):
                if line := line_of(entry):
                    out.write(f"{line}\n".encode())
                else:
                    counts[entry.store] -= 1
                    left_out += 1
    if left_out:
        say(f"Left out {counted(left_out, 'item')} whose data Cortex does not show.", err=True)
    if destination:
        document = {"file": str(destination), **counts, "leftOut": left_out}
        report(document, f"Exported {in_words(counts)} to {file}.", as_json=as_json)


def _destination(file: Path, layout: Layout, start: bytes) -> Path:
    """Only a file of the same kind, which begins with `start`, is replaced. So no settings, token or binary is."""
    path = file.resolve()
    if file == Path("-") or (path.exists() and not path.is_file()):
        why = "it is not a plain file"
    elif not path.parent.is_dir():
        why = f"there is no folder {path.parent}"
    elif path.is_relative_to(layout.data.resolve()):
        why = "it is inside the data folder"
    elif path.exists() and not _begins_with(path, start):
        why = "it is another kind of file, which would be lost"
    else:
        return path
    raise SupervisorError(f"cannot write {file}: {why}. Give another name.")


def _begins_with(path: Path, start: bytes) -> bool:
    """An empty file does too."""
    from cortex_supervisor.backup.file import GZIP_FAULTS, unzipped

    with suppress(*GZIP_FAULTS), path.open("rb") as stream:
        return unzipped(stream).read(len(start)) in (start, b"")
    return False


@contextmanager
def _output(destination: Path | None, layout: Layout) -> Iterator[Any]:
    from cortex_supervisor.backup.scratch import replacing_alone

    if destination is None:
        # Gathered first: while the archive is being read its log cannot be emptied, and a pager may stay open for days.
        with tempfile.TemporaryFile(dir=layout.ours) as gathered:
            yield gathered
            gathered.seek(0)
            shutil.copyfileobj(gathered, sys.stdout.buffer)
        sys.stdout.buffer.flush()
        return
    with (
        replacing_alone(destination, layout) as draft,
        draft.open("wb") as file,
        gzip.GzipFile("", "wb", 6, file) if destination.suffix == ".gz" else nullcontext(file) as stream,
    ):
        yield stream
