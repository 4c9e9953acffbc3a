"""Printing for people and for programs. Text from Cortex or from clients never acts on the terminal."""

import json
import os
from collections.abc import Iterable, Sequence

import click


def printable(value: object) -> str:
    """One line, with control characters and direction overrides spelt as escapes."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(value))


def print_json(document: object) -> None:
    click.echo(json.dumps(document, indent=2))


def print_table(rows: Iterable[Sequence[object]]) -> None:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())


def report(document: object, text: str, *, as_json: bool) -> None:
    if as_json:
        print_json(document)
    else:
        say(text)


def say(text: str, *, err: bool = False) -> None:
    click.echo("\n".join(map(printable, text.split("\n"))), err=err)


def coloured(text: str, colour: str | None) -> str:
    """click.echo takes the colour out again unless it writes to a terminal."""
    return click.style(text, fg=colour) if colour and not os.environ.get("NO_COLOR") else text
