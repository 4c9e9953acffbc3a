"""The items of a JSON Lines file, or of JSON listings of any length, one at a time and each with its line."""

import json
import re
from collections.abc import Iterator
from io import BufferedReader, TextIOWrapper
from typing import Any, NamedTuple, TextIO

from cortex_supervisor.backup.file import GZIP_FAULTS, SQLITE_MAGIC, unzipped

LONGEST_ITEM = 8 * 1024 * 1024
"""Characters. Cortex takes 1 MiB, which escapes can make six times as long."""

# A listing's counts come first if a tool has sorted its keys.
_LIST_START = re.compile(r'\[|\{\s*(?:"\w+"\s*:\s*\d+\s*,\s*)*"(?:triples|matches)"\s*:\s*\[')
_SPACE = re.compile(r"[ \t\n\ufeff]*")  # Files that have been joined have a byte order mark each.
_DECODER = json.JSONDecoder()


class BadInput(Exception):
    pass


class Item(NamedTuple):
    value: object
    where: str


def read_items(stream: BufferedReader) -> Iterator[Item]:
    try:
        source: Any = unzipped(stream)
        if source.peek(len(SQLITE_MAGIC)).startswith(SQLITE_MAGIC):
            raise BadInput("it is a database. If it is a backup, use `restore`")
        # A byte that is not text is kept, so that the line which has it can be named.
        text = TextIOWrapper(source, json.detect_encoding(source.peek(4)), errors="surrogateescape")
        yield from _Reader(text).items()
    except GZIP_FAULTS as error:
        raise BadInput(f"it is cut short or damaged ({error})") from None
    except UnicodeDecodeError:
        raise BadInput("it is not UTF-8 text") from None


class _Reader:
    def __init__(self, text: TextIO) -> None:
        self._text = text
        self._buffer = ""
        self._at = 0
        self._line = 1
        self._is_all_read = False

    def items(self) -> Iterator[Item]:
        while self._peek():
            if start := _LIST_START.match(self._buffer, self._at):
                self._move_to(start.end())
                yield from self._list()
                if start[0] != "[":
                    self._rest_of_object()
            else:
                yield self._item(f"line {self._line}")

    def _list(self) -> Iterator[Item]:
        number = 0
        while not self._take("]"):
            if number and not self._take(","):
                raise self._expected('"," or "]"')
            number += 1
            self._peek()
            yield self._item(f"line {self._line}, item {number}")

    def _rest_of_object(self) -> None:
        while self._take(","):
            self._peek()
            name, where = self._item(f"line {self._line}")
            if not self._take(":"):
                raise self._expected('":"')
            self._peek()
            if isinstance(self._item(where).value, list):  # It would be left out without a word.
                raise BadInput(f"{where}: the list {name!r:.40} is not one of Cortex's. Give each item a line instead")
        if not self._take("}"):
            raise self._expected('"," or "}"')

    def _item(self, where: str) -> Item:
        try:
            value, end = _DECODER.raw_decode(self._buffer, self._at)
        except json.JSONDecodeError as error:
            if len(self._buffer) - self._at >= LONGEST_ITEM and self._buffer.find("\n", self._at) < 0:
                raise BadInput(f"{where}: it is not valid JSON, or is far larger than Cortex takes") from None
            raise BadInput(f"{where}: it is not valid JSON ({error.msg.removesuffix(' at').lower()})") from None
        except (ValueError, RecursionError):
            raise BadInput(f"{where}: it is nested too deeply, or has a number that is too long") from None
        self._move_to(end)
        return Item(value, where)

    def _expected(self, what: str) -> BadInput:
        return BadInput(f"line {self._line}: " + (f"expected {what}" if self._peek() else "the file is cut short"))

    def _take(self, character: str) -> bool:
        if is_next := self._peek() == character:
            self._at += 1
        return is_next

    def _peek(self) -> str:
        """The next character that is not a space, with a whole item's worth of text after it."""
        while True:
            if space := _SPACE.match(self._buffer, self._at):
                self._move_to(space.end())
            if self._is_all_read or len(self._buffer) - self._at >= LONGEST_ITEM:
                return self._buffer[self._at : self._at + 1]
            more = self._text.read(LONGEST_ITEM // 4)
            self._buffer, self._at, self._is_all_read = self._buffer[self._at :] + more, 0, not more

    def _move_to(self, place: int) -> None:
        self._line += self._buffer.count("\n", self._at, place)
        self._at = place
