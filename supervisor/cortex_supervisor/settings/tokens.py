"""A remote client's token: written out, in a variable, or in a file. No error repeats it."""

import os
import re
from pathlib import Path

from cortex_supervisor.errors import ConfigurationError
from cortex_supervisor.settings.documents import read_text

SHORTEST = 16


def resolve(written: str | None, file: Path | None) -> str:
    """Raises ValueError, for validation to report."""
    if written is not None and file is None:
        token = _from_variable(named[1]) if (named := re.fullmatch(r"\$\{(.*)\}", written)) else written
    elif file is not None and written is None:
        token = _from_file(file)
    else:
        raise ValueError("expected exactly one of token and tokenFile")
    if len(token) < SHORTEST or not re.fullmatch(r"[!-~]+", token):
        expected = f"a token of at least {SHORTEST} ASCII characters, with no spaces"
        raise ValueError(f"expected {expected}; `openssl rand -hex 32` makes one")
    return token


def _from_variable(name: str) -> str:
    if token := os.environ.get(name, "").strip():
        return token
    raise ValueError(f"the variable {name} is not set; a daemon has only the variables it began with, so use tokenFile")


def _from_file(file: Path) -> str:
    try:
        return read_text(file).strip()
    except ConfigurationError as error:
        raise ValueError(str(error)) from None
