"""Setting one value in JSON5 text, while every other byte stays as it is.

JSON5 is a subset of JavaScript, so tree-sitter's grammar for that gives the place of each key, value and comment.
"""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

import json5
import tree_sitter_javascript
from tree_sitter import Language, Node, Parser

_BEFORE, _AFTER = b"(", b"\n)"  # Without them, an object at the top would be read as a block.


class Edited(NamedTuple):
    before: str
    written: str
    after: str


def with_value(text: str, keys: Sequence[str], value: object) -> Edited:
    """Adds the objects that are missing on the way. Those that are there must be objects, and `text` valid."""
    source = _BEFORE + text.encode() + _AFTER
    root = Parser(Language(tree_sitter_javascript.language())).parse(source).root_node
    if root.has_error:
        raise ValueError("it has no object at the top, or one that cannot be edited safely")
    [node] = _contents(_contents(_contents(root)[0])[0])
    missing = list(keys)
    while missing and (child := _member(node, missing[0])):
        node, missing = child, missing[1:]
    if missing:
        for key in reversed(missing):
            value = {key: value}
        start, written = _first_member(source, node, json.dumps(value)[1:-1].encode())
        end = start
    else:
        (start, end), written = node.byte_range, json.dumps(value).encode()
    return Edited(source[len(_BEFORE) : start].decode(), written.decode(), source[end : -len(_AFTER)].decode())


def _contents(node: Node) -> list[Node]:
    return [child for child in node.named_children if child.type != "comment"]


def _member(parent: Node, name: str) -> Node | None:
    """The last of that name, which is the one that counts."""
    for pair in reversed(_contents(parent)):
        key, value = _contents(pair)
        if name in json5.loads(b"{%s:0}" % key.text):
            return value
    return None


def _first_member(source: bytes, parent: Node, member: bytes) -> tuple[int, bytes]:
    """Where to insert what. It is plain JSON, since other programs may read the file as that."""
    start = parent.start_byte + 1
    if not (pairs := _contents(parent)):
        return start, member
    before = source[start : pairs[0].start_byte]
    if not (line := re.search(rb"(\r\n|\n|\r)[ \t]*\Z", before)):
        return start, (b" %s," if before else b"%s, ") % member
    # Below a comment on the brace's line, and above any that belongs to the first member.
    comments = [child.byte_range for child in parent.named_children if child.end_byte <= pairs[0].start_byte]
    breaks = (start + found.start() for found in re.finditer(rb"[\r\n]", before))
    return next(at for at in breaks if not any(a <= at < b for a, b in comments)), line[0] + member + b","
