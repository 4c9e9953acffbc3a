"""A remote client's token: written out, in a variable, or in a file. No error repeats it."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from cortex_supervisor.errors import ConfigurationError
from cortex_supervisor.settings.documents import read_text

SHORTEST = 16

_EXPECTED = (
    f"expected a token of at least {SHORTEST} ASCII characters, with no spaces; `openssl rand -hex 32` makes one"
)


class Lacking(NamedTuple):
    """A file or variable gives no token. That is no fault of the settings: to empty the file revokes its token."""

    reason: str


def resolve(written: str | None, file: Path | None) -> str | Lacking:
    """Raises ValueError, for validation to report."""
    if file is not None and written is None:
        return from_file(file)
    if written is None or file is not None:
        raise ValueError("expected exactly one of token and tokenFile")
    if named := re.fullmatch(r"\$\{(.*)\}", written):
        return _from_variable(named[1])
    if not _is_token(written):
        raise ValueError(_EXPECTED)
    return written


def from_file(file: Path) -> str | Lacking:
    try:
        token = read_text(file).strip()
    except ConfigurationError as error:
        return Lacking(str(error))
    return token if _is_token(token) else Lacking(f"{file}: {_EXPECTED if token else 'is empty'}")


def _from_variable(name: str) -> str | Lacking:
    if token := os.environ.get(name, "").strip():
        return token if _is_token(token) else Lacking(f"the variable {name}: {_EXPECTED}")
    return Lacking(f"the variable {name} is not set; a daemon has only the variables it began with, so use tokenFile")


def _is_token(text: str) -> bool:
    return len(text) >= SHORTEST and bool(re.fullmatch(r"[!-~]+", text))
