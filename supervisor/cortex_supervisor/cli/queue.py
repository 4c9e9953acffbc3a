"""`queue`: writes that wait for Cortex, and those that it refused."""

import os
import time
from pathlib import Path
from typing import Any

import click

from cortex_supervisor import client
from cortex_supervisor.cli.common import config_option, examples, json_option, perform
from cortex_supervisor.cli.terminal import Progress, print_json, print_table, report, say
from cortex_supervisor.words import counted, duration

_ids_argument = click.argument("ids", nargs=-1, type=click.IntRange(0, 2**63 - 1), metavar="[ID]...")


@click.group(epilog=examples("queue list", "queue retry", "queue drop 17"))
@config_option
@click.pass_context
def queue(context: click.Context, config: Path | None) -> None:
    """List, retry or drop queued writes.

    Works with or without a daemon.
    """
    if config:
        context.default_map = {name: {"config": config} for name in queue.commands}


@queue.command("list", epilog=examples("queue list", "queue list --limit 1000 --json"))
@config_option
@click.option("--limit", type=click.IntRange(1, 10_000), default=50, metavar="N", help="Writes to show. Default: 50.")
@json_option
def list_writes(config: Path | None, limit: int, as_json: bool) -> None:
    """Show waiting and rejected writes.

    Headers are never shown, as they can hold credentials.
    """
    layout = client.layout_of(config)
    with Progress("Reading the queue"):
        if os.path.lexists(layout.ours) or client.find(layout):
            answer = perform(config, "GET queue", {"limit": limit})
        else:  # Looking must not make a data folder, least of all at a mistyped path or under sudo.
            say(f"No daemon has run on {layout.data}.", err=True)
            answer = {"pending": 0, "rejected": 0, "writes": []}
    if as_json:
        print_json(answer)
        return
    if writes := answer["writes"]:
        print_table([("ID", "STATE", "AGE", "REQUEST", "BODY"), *(row for write in writes for row in _rows(write))])
    summary = f"{answer['pending']:,} waiting, {answer['rejected']:,} rejected."
    if len(writes) < answer["pending"] + answer["rejected"]:
        summary += f" Showing {len(writes):,}; see --limit."
    say(summary)


def _rows(write: dict[str, Any]) -> list[tuple[object, ...]]:
    age = duration(time.time() - write["acceptedAt"])
    row = (write["id"], write["state"], age, f"{write['method']} {write['target']}", write["body"])
    label = "refused" if write["state"] == "rejected" else "last try"
    return [row, ("", "", "", "", f"{label}: {write['error']}")] if write["error"] else [row]


@queue.command(epilog=examples("queue retry", "queue retry 17 18"))
@config_option
@_ids_argument
@json_option
def retry(config: Path | None, ids: tuple[int, ...], as_json: bool) -> None:
    """Put rejected writes back in the queue.

    With no ID, all of them. Each gets a new ID, at the end of the queue. Waiting writes are tried at once. An unknown
    ID changes nothing and exits 1.
    """
    with Progress("Queueing again"):
        answer = perform(config, "POST queue/retry", {"ids": sorted(set(ids))} if ids else {"all": "rejected"})
    report(answer, f"Queued {counted(answer['count'], 'write')} again.", as_json=as_json)


@queue.command(epilog=examples("queue drop 17 18", "queue drop --rejected"))
@config_option
@_ids_argument
@click.option("--rejected", is_flag=True, help="Drop every rejected write.")
@click.option("--pending", is_flag=True, help="Drop every waiting write, though its client was told that it is safe.")
@json_option
def drop(config: Path | None, ids: tuple[int, ...], rejected: bool, pending: bool, as_json: bool) -> None:
    """Discard writes for good.

    Needs IDs, --rejected or --pending. An unknown ID changes nothing and exits 1.
    """
    if bool(ids) + rejected + pending != 1:
        raise click.UsageError("say what to drop with one of: IDs from `queue list`, --rejected, --pending")
    which = {"ids": sorted(set(ids))} if ids else {"all": "pending" if pending else "rejected"}
    with Progress("Dropping"):
        answer = perform(config, "POST queue/drop", which)
    report(answer, f"Dropped {counted(answer['count'], 'write')}.", as_json=as_json)
