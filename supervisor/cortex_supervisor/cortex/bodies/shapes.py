"""Readers that turn a JSON tree into values, and refuse what Cortex's framework refuses, with its status.

A shape is called with a node and the number of containers around it. Bad syntax is 400, and a wrong shape is 422.
Cortex checks little in the fields that it ignores, so the tree leaves every judgement to its reader: an object is a
tuple of pairs, repeats included; a number is its literal, as bytes; a string may hold surrogates.
"""

import json
import math
import re
from collections.abc import Callable
from typing import Any, NoReturn

from cortex_supervisor.cortex.numbers import I64_MAX, read_number

Node = Any
Shape = Callable[[Node, int], Any]

MAX_DEPTH = 127
TOO_DEEP = "is nested too deeply to be read"

_WORD = r"[\w!#$%&'*+.^`|~-]"
_JSON_TYPE = re.compile(
    rf"application/(?:{_WORD}+\+json|json(?:\+(?:(?!\+){_WORD})*)?)"
    rf'(?:; *+(?:{_WORD}++=(?:{_WORD}++|"[ -~][ !#-~]*+" *+|\Z)(?:; *+|\Z))*+)?',
    re.ASCII | re.IGNORECASE,
)
_KINDS = {
    str: "a string",
    bytes: "a number",
    bool: "a boolean",
    list: "an array",
    tuple: "an object",
    type(None): "null",
}


class InvalidBody(Exception):
    """Cortex would refuse this body with `status`."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.message = message


class _Fault(Exception):
    """Gathers the path to the fault on its way out."""

    def __init__(self, status: int, problem: str) -> None:
        self.status = status
        self.problem = problem
        self.path = ""


def read(shape: Shape, content_type: str, body: bytes) -> Any:
    if content_type != "application/json" and not _JSON_TYPE.fullmatch(content_type.strip(" \t")):
        raise InvalidBody(415, "UNSUPPORTED_MEDIA_TYPE", "Send the body with Content-Type: application/json")
    try:
        return _read_whole(shape, body)
    except _Fault as fault:
        code = "INVALID_JSON" if fault.status == 400 else "INVALID_SHAPE"
        raise InvalidBody(fault.status, code, f"{fault.path.lstrip('.') or 'The body'} {fault.problem}") from None


def text(node: Node, depth: int = 0) -> str:
    if type(node) is not str:
        _mismatch(node, "a string")
    if not node.isascii():
        try:
            node.encode()
        except UnicodeEncodeError:
            raise _Fault(400, "has invalid UTF-8 or an unpaired surrogate") from None
    return node


def number(node: Node, depth: int = 0) -> int | float:
    if type(node) is not bytes:
        _mismatch(node, "a number")
    value = read_number(node)
    if math.isinf(value):
        raise _Fault(400, "has a number too large for a 64-bit float")
    return value


def count(node: Node, depth: int) -> int:
    value = number(node)
    if type(value) is not int or value < 0:
        raise _Fault(422, "must be a whole number from 0 to 2^64 - 1")
    return value


def vector(node: Node, depth: int) -> list[float]:
    """Embeddings are long and their last bits matter only near overflow, so ordinary ones are converted in bulk."""
    if type(node) is list and set(map(type, node)) == {bytes}:
        values = list(map(float, node))
        if min(values) > -1e38 and max(values) < 1e38:
            return values
    return list(list_of(number)(node, depth))


def triple_object(node: Node, depth: int) -> object:
    if type(node) is str:
        return text(node)
    value = anything(node, depth)
    if isinstance(value, int | float):
        return float(value) if type(value) is int and value > I64_MAX else value
    if type(node) is tuple:
        names = [item for key, item in node if key == "node"]
        if len(names) == 1 and type(names[0]) is str:
            return {"node": names[0]}
    raise _Fault(422, 'must be a string, a number, a boolean or {"node": "name"}')


def optional(shape: Shape) -> Shape:
    return lambda node, depth: None if node is None else shape(node, depth)


def list_of(shape: Shape) -> Shape:
    def read_list(node: Node, depth: int) -> list[Any]:
        if type(node) is not list:
            _mismatch(node, "an array")
        values = []
        try:
            for item in node:
                values.append(shape(item, depth + 1))
        except _Fault as fault:
            fault.path = f"[{len(values)}]{fault.path}"
            raise
        return values

    return read_list


def map_of(shape: Shape) -> Shape:
    def read_map(node: Node, depth: int) -> dict[str, Any]:
        if type(node) is not tuple:
            _mismatch(node, "an object")
        return {text(key): shape(item, depth + 1) for key, item in node}

    return read_map


def record(fields: dict[str, Shape], /, **defaults: object) -> Shape:
    """An object with these fields and any others, or an array of their values in order."""

    def read_record(node: Node, depth: int) -> dict[str, Any]:
        if type(node) is list:
            members = tuple(zip(fields, node, strict=False))
        elif type(node) is tuple:
            members = node
        else:
            _mismatch(node, "an object")
        values: dict[str, Any] = {}
        for key, item in members:
            shape = fields.get(key)
            if shape is None:
                text(key)
                continue
            if key in values:
                raise _Fault(422, f'has the field "{key}" twice')
            try:
                values[key] = shape(item, depth + 1)
            except _Fault as fault:
                fault.path = f".{key}{fault.path}"
                raise
        if len(node) > len(members):
            raise _Fault(400, f"must end after {len(fields)} items")
        if len(values) < len(fields):
            values = defaults | values
            for key in fields:
                if key not in values:
                    raise _Fault(422, f'lacks the field "{key}"')
        return values

    return read_record


def _no_constants(name: str) -> NoReturn:
    raise _Fault(400, f"is not valid JSON: it has {name}")


_DECODER = json.JSONDecoder(
    object_pairs_hook=tuple, parse_int=str.encode, parse_float=str.encode, parse_constant=_no_constants
)


def _read_whole(shape: Shape, body: bytes) -> Any:
    try:
        root = _DECODER.decode(body.decode(errors="surrogateescape"))
    except json.JSONDecodeError as error:
        raise _Fault(400, f"is not valid JSON, from character {error.pos + 1} of the text") from None
    except RecursionError:
        raise _Fault(400, TOO_DEEP) from None
    return shape(root, 0)


def anything(node: Node, depth: int) -> object:
    """Any JSON value."""
    kind = type(node)
    if kind is str:
        return text(node)
    if kind is bytes:
        return number(node)
    if kind is not list and kind is not tuple:
        return node
    if depth >= MAX_DEPTH:
        raise _Fault(400, f"is nested more than {MAX_DEPTH} levels deep")
    if kind is list:
        return [anything(item, depth + 1) for item in node]
    return {text(key): anything(item, depth + 1) for key, item in node}


def _mismatch(node: Node, wanted: str) -> NoReturn:
    if type(node) not in (list, tuple):
        # Cortex reads a scalar to its end before it objects to the type, so a fault inside it comes first.
        anything(node, 0)
    raise _Fault(422, f"must be {wanted}, not {_KINDS[type(node)]}")
