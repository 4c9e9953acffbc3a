"""`search`: the triples and memories that have some words."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from cortex_supervisor.cli.archive import Owner
from cortex_supervisor.cli.common import TEXT, config_option, examples, json_option, perform
from cortex_supervisor.cli.terminal import Progress, print_json, print_table, say
from cortex_supervisor.search.query import DEFAULT_LIMIT, KINDS, MOST_RESULTS, Query

_LONGEST_PART = 200


@click.command(
    epilog=examples(
        "search staging database", 'search "Which port does the staging database use?"', "search tea --kind memory"
    )
)
@click.argument("words", nargs=-1, required=True, type=TEXT)
@config_option
@click.option("--kind", type=click.Choice(KINDS), help="Only triples, or only memories.")
@click.option(
    "--limit",
    type=click.IntRange(1, MOST_RESULTS),
    default=DEFAULT_LIMIT,
    metavar="N",
    help=f"Show this many. Default: {DEFAULT_LIMIT}.",
)
@json_option
def search(words: tuple[str, ...], config: Path | None, kind: str | None, limit: int, as_json: bool) -> None:
    """Find triples and memories by their words.

    Best first: any of the words may match, and more and rarer ones rank higher. Traces and protected values are left
    out. Works with or without a daemon.
    """
    asked = {"q": " ".join(words), "kind": kind or "", "limit": limit}
    Query.read(asked)
    Owner(config)  # It refuses a data folder that is not there.
    with Progress("Searching"):
        found = perform(config, "POST archive/search", asked)
    results = found["results"]
    if as_json:
        print_json(found)
    elif results:
        print_table([("KIND", "STORED", "CLIENT", "WHAT"), *map(_row, results)])
        if found["total"] > len(results):
            say(f"These are the best {len(results):,} of {found['total']:,}. Use --limit to see more.", err=True)
    else:
        say("Nothing matches.", err=True)
    if not found["complete"]:
        say("The archive has yet to take in all that Cortex holds, so some entries may be missing.", err=True)


def _row(result: Mapping[str, Any]) -> tuple[str, str, str, str]:
    names = [result[name] for name in ("subject", "predicate", "entry_type") if name in result]
    value = json.dumps(result.get("object", result.get("data")), ensure_ascii=False)
    parts = [part if len(part) <= _LONGEST_PART else f"{part[:_LONGEST_PART]}..." for part in (*names, value)]
    client = "(found)" if result["client"] is None else result["client"] or "(none)"
    return result["kind"], result["created_at"][:10], client, "  ".join(parts)
