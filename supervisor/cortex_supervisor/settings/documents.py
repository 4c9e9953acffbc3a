"""Reading a JSON5 file, with errors that name the place and never quote the content."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cortex_supervisor.errors import ConfigurationError

MAX_BYTES = 1024 * 1024

_ONLY_COMMENTS = re.compile(r"(?:\s|//[^\n]*|/\*.*?\*/)*+", re.DOTALL)


@dataclass(frozen=True)
class Unusable:
    """Stands for a value that could not be read. It becomes an error only for a caller that needs that value."""

    reason: str


def read_text(file: Path) -> str:
    try:
        with file.open(encoding="utf-8-sig") as stream:
            text = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigurationError(f"{file}: cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigurationError(f"{file}: is not UTF-8 text; save it as UTF-8") from None
    if len(text) > MAX_BYTES:
        raise ConfigurationError(f"{file}: is larger than 1 MiB, the limit for a settings file")
    return text


def parse(text: str, source: object, *, last_key_wins: bool = False) -> Any:
    """The value in `text`. A repeated key gets an `Unusable` value, unless `last_key_wins`."""
    if _ONLY_COMMENTS.fullmatch(text):
        return {}
    hooks: dict[str, Any] = {"parse_float": _number, "object_pairs_hook": dict if last_key_wins else _mark_repeats}
    try:
        try:
            # Files that programs write are plain JSON, which this reads hundreds of times faster.
            return json.loads(text, **hooks)
        except ValueError:
            import json5

            value, error, position = json5.parse(text, **hooks)
    except RecursionError:
        raise ConfigurationError(f"{source}: is nested too deeply; look for brackets that are not closed") from None
    if error:
        raise ConfigurationError(f"{source}: {_syntax_fault(text, position)}")
    return value


def _number(text: str) -> int | float:
    """JSON5 has one kind of number, so 5e3 and 5000.0 are whole."""
    number = float(text)
    return int(number) if number.is_integer() else number


def _mark_repeats(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in pairs:
        result[key] = Unusable("is given twice; keep one") if key in result else value
    return result


def _syntax_fault(text: str, position: int) -> str:
    line = text.count("\n", 0, position) + 1
    column = position - text.rfind("\n", 0, position)
    # The parser stops on the bad character or just after it. Letters are never shown: they may be part of a secret.
    if odd := re.search(r"[^\w\s\"',:{}\[\]]", text[max(position - 1, 0) : position + 1]):
        fault = f'unexpected {odd[0]!r}; expected JSON5 such as {{ key: "value" }}, with // before comments'
    elif position >= len(text):
        fault = "the text ends too soon; look for a missing }, ] or quote"
    else:
        fault = "expected JSON5; look for a comma, colon, quote or bracket that is missing or extra"
    return f"line {line}, near column {column}: {fault}"
