"""`backup` and `export`: copies of what is stored."""

import gzip
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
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
    from cortex_supervisor.backup.file import write

    owner = Owner(config)
    with failing_to("make the backup"):
        destination = _destination(file, owner.layout)
        owner.catch_up()
        with Progress("Backing up") as progress:
            counts = write(owner.layout, destination, progress.show)
        size = destination.stat().st_size
    shown = mebibytes(size) if size >= 1024**2 else f"{size / 1024:,.0f} KiB"
    text = f"Backed up {in_words(counts)}, with the history, to {file} ({shown}), and checked it."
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
    from cortex_supervisor.backup.exports import line_of
    from cortex_supervisor.backup.records import reading

    owner, left_out = Owner(config), 0
    with failing_to("export"):
        destination = None if file is None or file == Path("-") else _destination(file, owner.layout)
        owner.catch_up()
        with (
            reading(owner.layout.archive) as records,
            _output(destination, owner.layout) as out,
            Progress("Exporting", beside_output=destination is None) as progress,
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


def _destination(file: Path, layout: Layout) -> Path:
    """What is there will be replaced, so it must be a plain file and none of Cortex's or ours."""
    path = file.resolve()
    if file == Path("-") or (path.exists() and not path.is_file()):
        why = "it is not a plain file"
    elif not path.parent.is_dir():
        why = f"there is no folder {path.parent}"
    elif path.is_relative_to(layout.data.resolve()):
        why = "it is inside the data folder"
    else:
        return path
    raise SupervisorError(f"cannot write {file}: {why}. Give another name.")


@contextmanager
def _output(destination: Path | None, layout: Layout) -> Iterator[Any]:
    from cortex_supervisor.backup.scratch import replacing_alone

    if destination is None:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    with (
        replacing_alone(destination, layout) as draft,
        draft.open("wb") as file,
        gzip.GzipFile("", "wb", 6, file) if destination.suffix == ".gz" else nullcontext(file) as stream,
    ):
        yield stream
