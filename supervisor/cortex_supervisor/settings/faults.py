"""Validation errors, worded for the person who wrote the value. Text is never repeated: it may be a secret."""

from collections.abc import Sequence

from pydantic_core import ErrorDetails

from cortex_supervisor.settings.documents import Unusable
from cortex_supervisor.settings.keys import KEYS, SECTIONS, keys_of, nearest
from cortex_supervisor.settings.models import Check, RemoteClient

_TYPES = {
    "bool_type": "true or false",
    "dict_type": "an object",
    "int_type": "a whole number",
    "model_type": "an object",
    "path_type": "a path",
    "string_type": "text in quotes",
    "tuple_type": "a list",
}
_RULES = {
    "greater_than_equal": "expected at least {ge}",
    "less_than": "expected less than {lt}",
    "less_than_equal": "expected at most {le}",
    "literal_error": "expected {expected}",
    "missing": "is missing",
    "string_too_short": "must not be empty",
    "too_short": "must not be empty",
    "value_error": "{error}",
}


def explain(error: ErrorDetails) -> str:
    """The key, and what is wrong with its value."""
    place, kind, value = error["loc"], error["type"], error["input"]
    if kind == "extra_forbidden":
        fault = unknown_key(place)
    elif isinstance(value, Unusable):
        fault = value.reason
    elif kind in _TYPES:
        fault = f"expected {_TYPES[kind]}, found {_describe(value)}"
    elif kind in _RULES:
        fault = _RULES[kind].format_map(error.get("ctx", {}))
    else:
        fault = error["msg"]
    return f"{_dotted(place)}: {fault}"


def unknown_key(place: Sequence[str | int]) -> str:
    section, word = _dotted(place[:-1]), str(place[-1])
    names = [*KEYS, *sorted(SECTIONS)]
    if any(isinstance(part, int) for part in place):
        siblings = [key.name for key in keys_of(RemoteClient if "clients" in place else Check)]
    else:
        siblings = [name.rpartition(".")[2] for name in names if name.rpartition(".")[0] == section]
    if f"{section}.{word}".lstrip(".") in names:
        return "unknown key; write each part of a dotted name as an object of its own"
    # The right word in the wrong section is a better guess than a similar word in this one.
    elsewhere = [name for name in names if name.endswith(f".{word}")]
    close = " or ".join(elsewhere) if len(elsewhere) == 1 else nearest(word, siblings) or " or ".join(elsewhere)
    return f"unknown key; did you mean {close}?" if close else f"unknown key; expected one of {', '.join(siblings)}"


def _dotted(place: Sequence[str | int]) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place if part != "[key]")[1:]


def _describe(value: object) -> str:
    match value:
        case None:
            return "null"
        case bool():
            return str(value).lower()
        case int():
            return "a number"
        case float():
            return "a number that is not whole"
        case str():
            return "text"
        case dict():
            return "an object"
        case _:
            return "a list"
