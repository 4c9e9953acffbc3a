"""`search`: the triples and memories that have some words."""

import json
import re
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from cortex_supervisor.cli.archive import Owner
from cortex_supervisor.cli.common import TEXT, config_option, examples, json_option, perform
from cortex_supervisor.cli.terminal import Progress, print_json, print_table, say
from cortex_supervisor.search.query import DEFAULT_LIMIT, KINDS, MOST_RESULTS, Query
from cortex_supervisor.search.text import plain, terms_of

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
    query = Query.read(asked)
    Owner(config)  # It refuses a data folder that is not there.
    with Progress("Searching"):
        found = perform(config, "POST archive/search", asked)
    results = found["results"]
    if as_json:
        print_json(found)
    elif results:
        print_table([("KIND", "STORED", "CLIENT", "WHAT"), *(_row(each, query.text) for each in results)])
        if found["total"] > len(results):
            say(f"These are the best {len(results):,} of {found['total']:,}. Use --limit to see more.", err=True)
    else:
        say("Nothing matches.", err=True)
    if not found["complete"]:
        say("The archive has yet to take in all that Cortex holds, so some entries may be missing.", err=True)


def _row(result: Mapping[str, Any], query: str) -> tuple[str, str, str, str]:
    names = [result[name] for name in ("subject", "predicate", "entry_type") if name in result]
    value = json.dumps(result.get("object", result.get("data")), ensure_ascii=False)
    day = datetime.fromisoformat(result["created_at"]).astimezone().date().isoformat()
    client = "(found)" if result["client"] is None else result["client"] or "(none)"
    return result["kind"], day, client, "  ".join(_excerpt(part, query) for part in (*names, value))


def _excerpt(text: str, query: str) -> str:
    """Of a long text, the part around the first place that looks like a word of the query."""
    if len(text) <= _LONGEST_PART:
        return text
    beginnings = "|".join(re.escape(term.word[:5]) for term in terms_of(query)[0])
    # One character for another, so that positions stay the same.
    unaccented = {ord(each): bare for each in set(text) if len(bare := plain(each)) == 1}
    found = re.search(beginnings, text.translate(unaccented), re.IGNORECASE)
    start = max(0, min((found.start() if found else 0) - _LONGEST_PART // 2, len(text) - _LONGEST_PART))
    end = start + _LONGEST_PART
    return f"{'...' * (start > 0)}{text[start:end]}{'...' * (end < len(text))}"
