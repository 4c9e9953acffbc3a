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
from cortex_supervisor.cli.common import FILE, config_option, examples, graph_option, json_option, perform
from cortex_supervisor.cli.terminal import Progress, report, say
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.layout import Layout
from cortex_supervisor.words import counted, mebibytes

_NOT_HELD = "It does not hold the settings, Cortex's secrets, or Cortex's own history of actions."


@click.command(epilog=examples("backup ~/cortex.sqlite.gz"))
@config_option
@click.argument("file", type=FILE)
@click.option("--force", is_flag=True, help="Replace FILE even if it holds much more, or if data is missing.")
@json_option
def backup(config: Path | None, file: Path, force: bool, as_json: bool) -> None:
    """Save the contents and their history in one file.

    The file is checked, can be read only by you, and replaces FILE only once it is whole. Clients can go on writing.
    It does not replace a backup that holds over twice as much. Works with or without a daemon.
    """
    from cortex_supervisor.backup.file import SQLITE_MAGIC, entries_in, write
    from cortex_supervisor.policy.retention import is_much_smaller

    def spare_a_better_one(entries: int) -> None:
        held = entries_in(destination, owner.layout) if destination.exists() and not force else 0
        if held and (loss or is_much_smaller(entries, held)):
            raise SupervisorError(
                f"{file} was not replaced: it holds {counted(held, 'item')}, and the new one would hold {entries:,}. "
                "Give another name, or pass --force." + (f"\n{loss}" if loss else "")
            )

    owner = Owner(config)
    with failing_to("make the backup"):
        destination = _destination(file, owner.layout, SQLITE_MAGIC)
        loss = owner.catch_up()["loss"]
        with Progress("Backing up") as progress:
            counts = write(owner.layout, destination, progress.show, spare_a_better_one)
        size = destination.stat().st_size
    shown = mebibytes(size) if size >= 1024**2 else f"{size / 1024:,.0f} KiB"
    held = in_words({store: count for store, count in counts.items() if store != "notRestorable"})
    text = f"Backed up {held}, with the history, to {file} ({shown})"
    if lacking := counts["notRestorable"]:
        text += f".\nWarning: {counted(lacking, 'item')} in it cannot be restored, as no request makes the same."
    else:
        text += ", and checked it."
    if loss:
        say(f"Warning: {loss}", err=True)
    report({"file": str(destination), "bytes": size, **counts}, f"{text}\n{_NOT_HELD}", as_json=as_json)


@click.command("accept-loss", epilog=examples("accept-loss"))
@config_option
@json_option
def accept_loss(config: Path | None, as_json: bool) -> None:
    """Go on without the data of a lost data folder.

    This clears data_missing. It deletes nothing, and the backups of what was lost stay. Works with or without a daemon.
    """
    with Progress("Accepting the loss"):
        outcome = perform(config, "POST archive/accept-loss")
    accepted = "Going on with what the data folder holds now. Any backups of what was lost stay until you delete them."
    report(outcome, accepted if outcome["accepted"] else "No data is known to be missing.", as_json=as_json)


@click.command(epilog=examples("export", "export cortex.jsonl", "export cortex.jsonl.gz", "export --mcp memory.jsonl"))
@config_option
@click.argument("file", type=FILE, required=False)
@click.option("--mcp", is_flag=True, help="Write one graph of MCP entities, as the reference server's memory.jsonl.")
@graph_option
@click.option("--json", "as_json", is_flag=True, help="With FILE, print the counts as JSON.")
def export(config: Path | None, file: Path | None, mcp: bool, graph: str | None, as_json: bool) -> None:
    """Write the present contents as JSON Lines.

    To FILE, with gzip if its name ends in .gz, or else to standard output. Values under protected names are included.
    Works with or without a daemon.
    """
    if mcp:
        _export_graph(Owner(config), None if file == Path("-") else file, graph, as_json)
        return
    if graph is not None:
        raise click.UsageError("--graph goes with --mcp")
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


def _export_graph(owner: Owner, file: Path | None, name: str | None, as_json: bool) -> None:
    from cortex_supervisor.backup.records import reading
    from cortex_supervisor.mcp import memory_file
    from cortex_supervisor.mcp.graph import Names

    with failing_to("export"):
        destination = file and _destination(file, owner.layout, memory_file.LINE_START)
        owner.catch_up()
        with reading(owner.layout.archive) as records, Progress("Exporting"):
            graph = memory_file.read_graph(records, names := Names(name))
            # It may be the reference server's own file, and the only copy.
            if destination and destination.exists() and memory_file.has_more(destination, names, records):
                raise SupervisorError(
                    f"cannot write {file}: it holds memory that this graph has no record of, which would be lost. "
                    "Import it first, or give another name."
                )
        with _output(destination, owner.layout) as out:
            out.write("\n".join(memory_file.lines_of(graph)).encode())
    entities, relations = len(graph.types), len(graph.relations)
    if not (entities or relations):
        say("Warning: this graph is empty. If you meant another, name it with --graph.", err=True)
    if destination:
        held = f"{entities:,} {'entity' if entities == 1 else 'entities'} and {counted(relations, 'relation')}"
        document = {"file": str(destination), "entities": entities, "relations": relations}
        report(document, f"Exported {held} to {file}.", as_json=as_json)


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
