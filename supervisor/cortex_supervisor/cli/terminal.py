"""Printing for people and for programs. Text from Cortex or from clients never acts on the terminal."""

import json
import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from stat import S_ISREG
from typing import Self, TypeVar

import click

T = TypeVar("T")

_QUIET_SECONDS = 0.5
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
    with _LAST_LINE.lock:
        _LAST_LINE.draw("")
        click.echo("\n".join(map(printable, text.split("\n"))), err=err)


def coloured(text: str, colour: str | None) -> str:
    """click.echo takes the colour out again unless it writes to a terminal."""
    return click.style(text, fg=colour) if colour and not os.environ.get("NO_COLOR") else text


class _LastLine:
    """The terminal's line that progress is drawn on. Whoever writes to the terminal meanwhile holds the lock."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._text = ""

    def draw(self, text: str) -> None:
        with self.lock, suppress(OSError):  # The work goes on if the terminal has closed.
            if text != self._text:
                self._text = text
                os.write(sys.stderr.fileno(), f"\r{text}\x1b[K".encode())


_LAST_LINE = _LastLine()


class Progress:
    """One line on stderr that says what takes long, how far it is and for how long it has run. It is wiped at the end.

    It shows only on a terminal, and not for quick work. A thread draws it, so it moves even while the work blocks.
    Inside it, print only with `say`, and ask no question.
    Beside output it shows only if that goes to a file, since whatever reads a pipe may be using the terminal.
    """

    def __init__(self, doing: str, *, beside_output: bool = False) -> None:
        self._doing = doing
        self._shows = sys.stderr.isatty() and not (beside_output and not S_ISREG(os.fstat(1).st_mode))
        self._count: tuple[int, int | None] | None = None
        self._ended = threading.Event()
        self._drawer = threading.Thread(target=self._keep_drawing, daemon=True)

    def __enter__(self) -> Self:
        if self._shows:
            self._drawer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        if self._shows:
            self._drawer.join()

    def show(self, done: int, total: int | None = None) -> None:
        self._count = done, total

    def through(self, items: Iterable[T], total: int | None = None) -> Iterator[T]:
        for done, item in enumerate(items):
            self._count = done, total
            yield item

    def _keep_drawing(self) -> None:
        began, pause = time.monotonic(), _QUIET_SECONDS
        while not self._ended.wait(pause):
            _LAST_LINE.draw(f"{self._doing}{self._how_far()} ({time.monotonic() - began:.0f} s)")
            pause = _REDRAW_SECONDS
        _LAST_LINE.draw("")

    def _how_far(self) -> str:
        if self._count is None:
            return "..."
        done, total = self._count
        return f": {done / total:.0%}" if total else f": {done:,}"
