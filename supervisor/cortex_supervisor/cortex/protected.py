"""Finds protected names in a request, however they are spelt."""

import re
from collections.abc import Iterable
from urllib.parse import unquote_plus

from cortex_supervisor.cortex.messages import Request

# JSON's escapes, and SPARQL's inside JSON's.
_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|U0000([0-9a-fA-F]{4}))?")


def names_any(request: Request, names: Iterable[str]) -> bool:
    """Errs towards yes: a false alarm costs one error during an outage, and a miss can overwrite a secret."""
    text = f"{request.target}\n{request.body.decode(errors='replace')}"
    unescaped = _ESCAPE.sub(lambda escape: chr(int(code, 16)) if (code := escape[1] or escape[2]) else "", text)
    unescaped = unescaped.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # Joins surrogate pairs.
    spellings = f"{text}\n{unescaped}\n{unquote_plus(unescaped)}".lower()
    return any(name.lower() in spellings for name in names)
