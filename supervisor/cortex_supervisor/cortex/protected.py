"""Finds protected names in a request, however they are spelt."""

import re
from collections.abc import Iterable
from urllib.parse import unquote_plus

from cortex_supervisor.cortex.messages import Request

# JSON's escapes, and SPARQL's inside JSON's.
_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|U0000([0-9a-fA-F]{4}))?")


def names_any(request: Request, names: Iterable[str]) -> bool:
    """Errs towards yes: a false alarm costs one error during an outage, and a miss can overwrite a secret."""
    text = plain = f"{request.target}\n{request.body.decode(errors='replace')}"
    if "\\" in text:
        plain = _ESCAPE.sub(lambda escape: chr(int(code, 16)) if (code := escape[1] or escape[2]) else "", text)
        plain = plain.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # Joins surrogate pairs.
        text += f"\n{plain}"
    if "%" in plain or "+" in plain:
        text += f"\n{unquote_plus(plain)}"
    return any(map(text.lower().__contains__, map(str.lower, names)))
