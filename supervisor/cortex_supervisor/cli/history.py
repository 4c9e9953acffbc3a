"""`history`: what was stored and deleted, when and by whom."""

import json
import math
import os
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain, groupby, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cortex_supervisor.cli import archive
from cortex_supervisor.cli.archive import TIME, Owner, dry_run_option, failing_to, in_words, yes_option
from cortex_supervisor.cli.common import TEXT, config_option, examples, json_option
from cortex_supervisor.cli.terminal import Progress, coloured, print_json, printable, report, say
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.words import counted

if TYPE_CHECKING:
    from cortex_supervisor.backup.records import Event

_FOUND = "(found)"
_WIDEST_CLIENT = 24  # A longer name is shown whole, and pushes only its own line aside.
_WHAT_A_PURGE_DOES = (
    "A purge erases that from the archive and the journal, and removes the copies kept for rolling an update back.\n"
    "It rebuilds Cortex's stores, which hold every value they were given, so Cortex's history of actions is lost.\n"
    "It replaces this data folder's backups in the default backup folder with one new backup.\n"
    "Clients are served from the archive meanwhile."
)


@click.group(
    invoke_without_command=True,
    subcommand_metavar="[purge]",
    epilog=examples("history --since 2h", "history --subject user:ada", "history --client my-agent --json"),
)
@config_option
@click.option("--since", type=TIME, help=f"From {archive.TIME_FORMS}.")
@click.option("--until", type=TIME, help="Up to this time.")
@click.option("--subject", type=TEXT, metavar="S", help="Only triples with this subject, and memories of this type.")
@click.option("--client", type=TEXT, metavar="NAME", help="Only what this client did.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
@click.pass_context
def history(
    context: click.Context,
    config: Path | None,
    since: float | None,
    until: float | None,
    subject: str | None,
    client: str | None,
    as_json: bool,
) -> None:
    """Show what was stored and deleted, when and by whom.

    Newest first, in a pager on a terminal. Values under protected names are hidden. Works with or without a daemon.
    """
    if context.invoked_subcommand:
        if (since, until, subject, client) != (None,) * 4:
            raise click.UsageError("purge erases all that has been deleted, and takes no filter")
        context.default_map = {"purge": {"config": config, "as_json": as_json}}
        return
    if since is not None and until is not None and since > until:
        raise click.UsageError("--since is later than --until")
    from cortex_supervisor.backup.records import reading

    owner = Owner(config)
    owner.catch_up(whole=False)
    with failing_to("show the history"), reading(owner.layout.archive) as records:
        if not records.is_filled:
            say("The archive has not been filled from Cortex yet, so older entries may be missing.", err=True)
        if since is not None and since < records.begins.at:
            begins = archive.local_time(records.begins.at)
            say(f"The history begins at {begins}, so anything deleted before then is not listed.", err=True)
        width = min(max(records.longest_client(), len(_FOUND)), _WIDEST_CLIENT)
        events = records.events(since or 0, math.inf if until is None else until, subject, client)
        with Progress("Searching"):
            if not (newest := list(islice(events, 1))):
                say("Nothing in the history matches.", err=True)
                return
        with Progress("Listing", beside_output=True) as progress:
            shown = progress.through(chain(newest, events))
            if as_json:
                _print(_as_json(event, owner.protected) for event in shown)
            else:
                (_page if sys.stdout.isatty() else _print)(
                    _as_table(shown, max(len(str(records.last_change)), len("CHANGE")), width, owner.protected)
                )


def _as_json(event: "Event", protected: Collection[str]) -> str:
    entry = event.entry.document(protected)
    return (
        json.dumps({"change": event.change, "at": event.at, "action": event.action, "client": event.client, **entry})
        + "\n"
    )


def _as_table(events: Iterable["Event"], digits: int, width: int, protected: Collection[str]) -> Iterator[str]:
    actions = {"stored": "stored ", "deleted": coloured("deleted", "red") if sys.stdout.isatty() else "deleted"}
    yield f"{'CHANGE':>{digits}}  {'TIME':25}  ACTION   {'CLIENT':{width}}  KIND    WHAT\n"
    for (second, action, client), run in groupby(events, lambda each: (each.at // 1, each.action, each.client)):
        name = _FOUND if client is None else printable(client) or "(none)"
        shared = f"{archive.local_time(second)}  {actions[action]}  {name:{width}}"
        for event in run:
            yield f"{str(event.change).rjust(digits)}  {shared}  {archive.entry_line(event.entry, protected)}\n"


def _in_batches(lines: Iterator[str]) -> Iterator[str]:
    return iter(lambda: "".join(islice(lines, 200)), "")


def _page(lines: Iterator[str]) -> None:
    os.environ.setdefault("LESS", "-FRX")  # No pager for what fits the screen.
    click.echo_via_pager(_in_batches(lines))


def _print(lines: Iterator[str]) -> None:
    sys.stdout.writelines(_in_batches(lines))
    sys.stdout.flush()


@history.command(epilog=examples("history purge --dry-run", "history purge --yes"))
@config_option
@dry_run_option
@yes_option
@json_option
def purge(config: Path | None, dry_run: bool, yes: bool, as_json: bool) -> None:
    """Erase everything that has been deleted, for good.

    Cortex's stores are rebuilt without it, while the archive serves clients. No restore can bring it back afterwards,
    except from a backup. Exits 1 if some of it could not be erased yet.
    """
    from cortex_supervisor.backup.records import reading

    owner = Owner(config)
    owner.catch_up(whole=False)
    with Progress("Counting what has been deleted"), reading(owner.layout.archive) as records:
        counts, shown = records.count_deleted(), records.last_change
    left = _copies_left(owner, records.being_purged)
    lines = [f"Deleted, and still in the history: {in_words(counts)}.", _WHAT_A_PURGE_DOES]
    lines += ["It leaves these copies, which are yours to remove:", *(f"  {each}" for each in left)]
    if dry_run:
        report({"dryRun": True, "erase": counts, "left": left}, "\n".join(lines), as_json=as_json)
        return
    say("\n".join(lines), err=as_json)
    if not yes:
        archive.confirm("Erase it for good?")
    outcome = owner.purge(shown)
    if as_json:
        print_json({"dryRun": False, "erase": counts, "left": left, **outcome})
    if problems := list(_not_erased(outcome)):
        raise SupervisorError("\n".join(["not everything is erased:", *problems]))
    if not as_json:
        say(f"Erased {counted(outcome['erased'], 'item')}, and rebuilt Cortex's stores.")


def _copies_left(owner: Owner, being_purged: Collection[str]) -> list[str]:
    """What has been set aside may be the last copy of something, so only its owner removes it."""
    from cortex_supervisor.backup.series import Series
    from cortex_supervisor.settings.layers import default_backups

    set_aside = [str(path) for path in sorted(owner.layout.set_aside.glob("*")) if path.name not in being_purged]
    default = default_backups()
    scheduled = [f"the backups in {owner.backup_folder}"] if owner.backup_folder not in (None, default) else []
    if others := set(default.glob("cortex-*.sqlite.gz")).difference(Series(owner.layout).files(default)):
        scheduled.append(f"{counted(len(others), 'backup')} of lost, moved or other data folders in {default}")
    return [*set_aside, *scheduled, "any backups, exports and replicas that you made, and any rejected writes"]


def _not_erased(outcome: Mapping[str, Any]) -> Iterator[str]:
    if why := outcome["unfinished"]:
        yield f"Cortex's own files are as they were: {why}. The daemon goes on once it runs Cortex itself."
    yield from (f"{why}." for why in outcome["kept"])
    if outcome["waiting"]:
        yield f"Cortex had not saved {counted(outcome['waiting'], 'delete')}. Run this again."
    if not outcome["scrubbed"]:
        yield (
            "Its bytes are still on disk, because another program is reading the archive. "
            "Stop Litestream, or let the export or backup finish, and run this again."
        )
