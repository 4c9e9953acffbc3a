"""`restore` and `import`: the plan is made and shown here, and the supervisor carries it out."""

import shlex
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from io import BufferedReader
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cortex_supervisor.cli import archive
from cortex_supervisor.cli.archive import TIME, Owner, dry_run_option, exact_time, failing_to, in_words, yes_option
from cortex_supervisor.cli.common import (
    FILE,
    PROGRAM,
    TEXT,
    config_option,
    examples,
    graph_option,
    json_option,
    perform,
)
from cortex_supervisor.cli.terminal import Progress, print_json, say
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.words import counted

if TYPE_CHECKING:
    from cortex_supervisor.backup.differences import Cut, Difference
    from cortex_supervisor.backup.plan import Summary
    from cortex_supervisor.backup.records import Records

    Compare = Callable[[Records], Iterable[Difference]]
    """From the archive to what must change."""

_STDIN = Path("-")
_CLIENTS_NAMED = 10


@click.command(
    epilog=examples(
        "restore --before 1042 --client my-agent",
        "restore --to 2h --dry-run",
        "restore ~/cortex.sqlite.gz",
        "restore ~/cortex.sqlite.gz --to 3d",
    )
)
@config_option
@click.argument("file", type=FILE, required=False)
@click.option(
    "--before",
    type=click.IntRange(0, 2**62),
    metavar="CHANGE",
    help="Undo this change, by its number in `history`, and all later ones.",
)
@click.option("--to", type=TIME, help=f"Go back to {archive.TIME_FORMS}.")
@click.option("--client", type=TEXT, metavar="NAME", help="Undo only what this client did since then.")
@dry_run_option
@yes_option
@json_option
def restore(
    config: Path | None, file: Path | None, before: int | None, to: float | None, client: str | None, **how: bool
) -> None:
    """Go back to before a change, to a time, or to a backup.

    FILE is a backup, or a copy of the archive. It says what it will add and delete, and asks first. A restore is made
    of ordinary writes, so it survives a kill and can be undone. Works with or without a daemon.
    """
    if file is None and to is None and before is None:
        raise click.UsageError("say what to go back to with --before CHANGE, --to TIME or FILE")
    if to is not None and before is not None:
        raise click.UsageError("give --before or --to, and not both")
    if file and client is not None:
        raise click.UsageError("--client undoes writes in this data folder, so it cannot go with FILE")
    if to is not None and to > time.time():
        raise click.UsageError(f"--to {archive.local_time(to)} is in the future. A time with no offset is local")
    from cortex_supervisor.backup import differences, plan
    from cortex_supervisor.backup.file import opened

    def from_history(records: "Records") -> Iterable["Difference"]:
        cut = _cut(records, before, to)
        assert cut
        if client is None:
            return plan.by_key(records.changed_since(cut), partial(differences.going_back, cut=cut))
        _check_client(records, cut, client)
        return plan.without(client, cut, records)

    @contextmanager
    def source(folder: Path) -> Iterator["Compare"]:
        if file is None:
            yield from_history
            return
        if owner.layout.archive.resolve() == file.resolve():
            raise SupervisorError(f"{file} is the archive itself. To go back in it, use `restore --to TIME`.")
        with ExitStack() as held:
            with Progress("Checking the file"):
                copy = held.enter_context(opened(file, folder))
                wanted = copy.as_of(_cut(copy, before, to))
            yield partial(plan.towards, wanted)

    owner = Owner(config, may_be_new=file is not None)
    name = differences.RESTORE if client is None else differences.undoer_of(client)
    with failing_to("restore"):
        _change(owner, name, source, config, is_undo=client is not None, **how)
        if file and not how["dry_run"]:  # The owner has chosen these contents, even if they are fewer than were lost.
            with Progress("Finishing"):
                perform(config, "POST archive/accept-loss")


@click.command(
    "import",
    epilog=examples(
        "import cortex.jsonl", "import listing.json.gz --dry-run", "import - --yes", "import memory.jsonl --graph work"
    ),
)
@config_option
@click.argument("file", type=FILE)
@graph_option
@dry_run_option
@yes_option
@json_option
def import_file(config: Path | None, file: Path, graph: str | None, **how: bool) -> None:
    """Add the contents of an export, a listing or a memory.jsonl.

    A listing is one of Cortex's, and memory.jsonl is the file of MCP's reference memory server. FILE may be in gzip,
    and - is standard input. It deletes nothing, and skips what is already stored. If any line is bad, nothing is
    stored. Works with or without a daemon.
    """
    if file == _STDIN and not (how["yes"] or how["dry_run"]):
        raise click.UsageError("standard input cannot also answer the question, so add --yes or --dry-run")
    from cortex_supervisor.backup import differences, exports, json_items, plan
    from cortex_supervisor.mcp import memory_file
    from cortex_supervisor.mcp.graph import Names

    name = "standard input" if file == _STDIN else file

    @contextmanager
    def source(_: Path) -> Iterator["Compare"]:
        binary: Any = BufferedReader(sys.stdin.buffer) if file == _STDIN else file.open("rb")
        try:
            with binary, ExitStack() as held:
                items = json_items.read_items(binary)
                if not (first := list(islice(items, 1))):  # As a failed export leaves it.
                    say(f"Warning: {name} is empty.", err=True)
                items = chain(first, items)
                if graph is not None or any(map(memory_file.is_its_line, first)):
                    yield partial(memory_file.adding, items, Names(graph))
                    return
                with Progress("Reading") as progress:
                    wanted = held.enter_context(exports.gathered(progress.through(items)))
                yield partial(plan.adding, wanted)
        except json_items.BadInput as error:
            raise SupervisorError(f"cannot import {name}: {error}. Nothing was stored.") from None

    with failing_to("import"):
        _change(Owner(config, may_be_new=True), differences.IMPORT, source, config, **how)


def _cut(records: "Records", before: int | None, at: float | None) -> "Cut | None":
    from cortex_supervisor.backup import moments
    from cortex_supervisor.backup.differences import Cut

    begins, older = records.begins, "for anything older, restore an older backup"
    if before is not None:
        if before > records.last_change:
            raise SupervisorError(f"there is no change {before}: the last is {records.last_change}. See `history`.")
        if before < begins.number:
            raise SupervisorError(f"the history goes back only as far as --before {begins.number}; {older}.")
        return Cut(before)
    if at is None:
        return None
    cut, other, doubtful = moments.find(at, records.times(), time.time())
    if other:
        raise SupervisorError(
            f"the clock was set back, so it showed {archive.local_time(at)} twice. That time could mean "
            f"--before {other} or --before {cut.number}. See `history`, and give one of those."
        )
    if at < begins.at and cut.number <= begins.number:
        raise SupervisorError(
            f"cannot go back to {archive.local_time(at)}, which is before the history begins. The earliest is "
            f"--to {exact_time(begins.at + 1e-6)}; {older}."
        )
    if doubtful:
        say(
            f"Changes from {doubtful} on are dated later, by a clock that was then set back. Those before "
            f"{cut.number} stay; to undo them too, use --before {doubtful}.",
            err=True,
        )
    return cut._replace(number=max(cut.number, begins.number))


def _check_client(records: "Records", since: "Cut", client: str) -> None:
    """A mistyped name is not to be taken for a client that did no harm."""
    if client not in (names := records.clients_since(since)):
        others = ", ".join(map(repr, names[:_CLIENTS_NAMED])) + (", ..." if names[_CLIENTS_NAMED:] else "")
        hint = f"These have: {others}." if names else "Nor has any other."
        say(f"No client named {client!r} has changed anything since then. {hint}", err=True)


def _change(
    owner: Owner,
    client: str,
    source: Callable[[Path], AbstractContextManager["Compare"]],
    config: Path | None,
    *,
    dry_run: bool,
    yes: bool,
    as_json: bool,
    is_undo: bool = False,
) -> None:
    from cortex_supervisor.backup import plan
    from cortex_supervisor.backup.records import reading
    from cortex_supervisor.backup.restorer import UNFINISHED
    from cortex_supervisor.backup.scratch import scratch

    with scratch(owner.layout) as folder:
        file = folder / plan.FILE_NAME
        with source(folder) as compare:
            if (number := owner.catch_up()["nextPlan"]) is None:
                raise SupervisorError(UNFINISHED)
            with reading(owner.layout.archive) as records, Progress("Comparing") as progress:
                differences = progress.through(compare(records))
                summary = plan.write(file, number, client, differences, records, owner.protected)
                first = records.last_change + 1
        document = summary.document() | {"dryRun": dry_run, "client": client}
        if not as_json or not (yes or dry_run):
            say("\n".join(_intent(summary, owner)), err=as_json)
        outcome: dict[str, Any] = {
            "state": "planned" if dry_run else "done",
            "rejected": 0,
            "passedOver": 0,
            "undo": None,
        }
        if summary.total and not dry_run:
            if not yes:
                archive.confirm("Go ahead?")
            undo = ["restore", *(["--config", str(config)] if config else []), "--before", str(first)]
            with Progress("Writing") as progress:
                outcome = owner.carry_out(file, lambda done: progress.show(done, summary.total))
            outcome["undo"] = [*undo, "--client", client]
    if as_json:
        print_json(document | {name: outcome[name] for name in ("state", "rejected", "passedOver", "undo")})
    elif outcome["undo"] and outcome["state"] != "failed":
        waits = f"Cortex does not have it all yet: {outcome['why']}. The supervisor delivers the rest once it can."
        done = "Done." if outcome["state"] == "done" else waits
        say(f"{done}\nTo undo it: {shlex.join([PROGRAM, *outcome['undo']])}")
    if outcome["state"] == "failed":
        raise SupervisorError(outcome["why"])
    if outcome["rejected"]:
        raise SupervisorError(f"Cortex refused {counted(outcome['rejected'], 'write')}. See `{PROGRAM} queue list`.")
    if passed_over := outcome["passedOver"]:
        left = f"{counted(passed_over, 'item')} stayed as another client had left it since the plan was made."
        if not is_undo:
            raise SupervisorError(f"{left} Run this again to change that too.")
        say(left, err=as_json)
    if summary.not_restorable and not dry_run:
        raise SupervisorError(f"{counted(summary.not_restorable, 'item')} could not be put back.")


def _intent(summary: "Summary", owner: Owner) -> Iterator[str]:
    for verb, tally in (("add", summary.add), ("delete", summary.delete)):
        if count := sum(tally.counts.values()):
            yield f"To {verb}: {in_words(tally.counts)}."
            yield from (f"  {archive.entry_line(entry, owner.protected)}" for entry in tally.examples)
            if more := count - len(tally.examples):
                yield f"  and {more:,} more"
    if not summary.total:
        yield "Nothing to change."
    if summary.protected:
        yield (
            f"Warning: this changes {counted(summary.protected, 'item')} under protected names. "
            "It may bring back a revoked secret or permission, or remove a new one."
        )
    if summary.not_restorable:
        yield f"Warning: {counted(summary.not_restorable, 'item')} cannot be put back, as no request makes the same."
    if summary.irreversible:
        yield f"Warning: this deletes {counted(summary.irreversible, 'item')} that no restore can put back."
