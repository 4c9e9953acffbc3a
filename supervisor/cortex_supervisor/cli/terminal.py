"""Printing for people and for programs. Text from Cortex or from clients never acts on the terminal."""

import json
import os
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from stat import S_ISREG
from typing import Self, TypeVar

import click

T = TypeVar("T")

_REDRAW_SECONDS = 0.1


def printable(value: object) -> str:
    """One line, with control characters and direction overrides spelt as escapes."""
    if (text := str(value)).isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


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


class Progress:
    """One line on stderr that is redrawn, and wiped at the end. It shows only on a terminal.

    Beside output it shows only if that goes to a file, since whatever reads a pipe may be using the terminal.
    """

    def __init__(self, doing: str, *, beside_output: bool = False) -> None:
        self._doing = doing
        self._shows = sys.stderr.isatty() and not (beside_output and not S_ISREG(os.fstat(1).st_mode))
        self._drawn_at = 0.0

    def __enter__(self) -> Self:
        self._draw(f"{self._doing}...")
        return self

    def __exit__(self, *_: object) -> None:
        self._draw("")

    def show(self, done: int, total: int | None = None) -> None:
        if self._shows and time.monotonic() - self._drawn_at >= _REDRAW_SECONDS:
            self._drawn_at = time.monotonic()
            self._draw(f"{self._doing}: {done / total:.0%}" if total else f"{self._doing}: {done:,}")

    def through(self, items: Iterable[T], total: int | None = None) -> Iterator[T]:
        for done, item in enumerate(items):
            self.show(done, total)
            yield item

    def _draw(self, text: str) -> None:
        if self._shows:
            click.echo(f"\r{text}\x1b[K", nl=False, err=True)
