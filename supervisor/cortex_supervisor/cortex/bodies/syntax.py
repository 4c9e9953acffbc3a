"""JSON text as a tree that leaves every judgement to its reader.

Cortex reads a body from left to right, stops at the first fault, and checks little in the fields that it ignores. So
the status depends on which fault comes first and on where it stands, and the tree keeps all of that:

    object         a tuple of (key, value) pairs, repeats included
    array          a list
    number         its literal, as bytes
    string         a str, with surrogates where the text was not Unicode
    syntax error   a `Broken` at that place, and another at the end of each container left open
"""

import json
import re
from typing import Any, NamedTuple, NoReturn

Node = Any


class Broken:
    def __init__(self, position: int) -> None:
        self.position = position


class Document(NamedTuple):
    root: Node
    error: Broken | None


def _no_constants(name: str) -> NoReturn:
    raise ValueError(name)


_DECODER = json.JSONDecoder(
    object_pairs_hook=tuple, parse_int=str.encode, parse_float=str.encode, parse_constant=_no_constants
)
_SPACE = " \t\r\n"
_TOKEN = re.compile(
    r"""[ \t\r\n]*+(?:
        (?P<mark>[\[\]{},:])
      | (?P<scalar>
            "(?:[^"\\\x00-\x1f]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+"
          | -?(?:0(?!\d)|[1-9]\d*+)(?:\.\d++|(?!\.))(?:[eE][+-]?\d++|(?![eE]))
          | true|false|null)
      | (?P<end>\Z)
      | (?P<junk>.))""",
    re.VERBOSE | re.ASCII | re.DOTALL,
)


def read_document(body: bytes) -> Document:
    text = body.decode(errors="surrogateescape").rstrip(_SPACE)
    try:
        return Document(_DECODER.decode(text), None)
    except (ValueError, RecursionError):
        return _read_as_far_as_possible(text)


def _read_as_far_as_possible(text: str) -> Document:
    """The slow way, for text that is malformed or nested deeper than Python's own parser goes."""
    # Each open container is its closing mark and its items; in an object, keys and values alternate.
    top: list[Node] = []
    stack: list[tuple[str, list[Node]]] = [("", top)]
    wants_item = True
    for token in _TOKEN.finditer(text):
        closer, items = stack[-1]
        mark, scalar = token["mark"], token["scalar"]
        at_key = closer == "}" and len(items) % 2 == 0
        after_key = closer == "}" and not at_key
        if wants_item and scalar and (not at_key or scalar.startswith('"')):
            items.append(_DECODER.raw_decode(scalar)[0])
            wants_item = False
        elif wants_item and mark in ("[", "{") and not at_key:
            stack.append(("]" if mark == "[" else "}", []))
        elif not wants_item and closer and mark == (":" if after_key else ","):
            wants_item = True
        elif mark == closer and not after_key and not (wants_item and items):
            _close(stack)
            wants_item = False
        elif token.lastgroup == "end" and not closer and top:
            return Document(top[0], None)
        else:
            break

    error = Broken(token.start(token.lastgroup or 0))
    while len(stack) > 1:
        closer, items = stack[-1]
        items += [error] * (2 if closer == "}" and len(items) % 2 == 0 else 1)
        _close(stack)
    return Document(top[0] if top else error, error)


def _close(stack: list[tuple[str, list[Node]]]) -> None:
    closer, items = stack.pop()
    stack[-1][1].append(items if closer == "]" else tuple(zip(items[::2], items[1::2], strict=True)))
