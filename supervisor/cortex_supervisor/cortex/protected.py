"""Finds protected names in a request, however they are spelt."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from urllib.parse import unquote_plus

from cortex_supervisor.cortex import bodies
from cortex_supervisor.cortex.lookups import PATTERN, parameters
from cortex_supervisor.cortex.messages import Request
from cortex_supervisor.cortex.routes import API, Kind, Route, Store

# JSON's escapes, and SPARQL's inside JSON's.
_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|U0000([0-9a-fA-F]{4}))?")


def is_protected(route: Route, request: Request, names: Sequence[str]) -> bool:
    """Whether it is about a protected subject or predicate. Values, memories and what traces say are free text."""
    if route.store is not Store.TRIPLES or not names_any(request, names):
        return False
    try:
        if route.kind in (Kind.TRIPLE, Kind.BATCH, Kind.EVENTS):
            given = [name for triple in bodies.created_triples(route.kind, request) for name in triple[:2]]
        elif route.path == f"{API}/query":
            asked = bodies.read(PATTERN, request.content_type, request.body)
            given = [asked["subject"], asked["predicate"]]
        elif request.method == "POST" or "{id}" in route.path:
            return True  # SPARQL, say: we cannot tell its names from its text.
        else:
            given = list(parameters(request.target, "subject", "predicate").values())
    except bodies.InvalidBody:  # It is refused anyway.
        return False
    return any(has_any(name, names) for name in given if name)


def has_any(text: str, names: Iterable[str]) -> bool:
    return _finder(tuple(names))(text.lower()) is not None


@lru_cache(maxsize=8)
def _finder(names: tuple[str, ...]) -> Callable[[str], object]:
    return re.compile("|".join(re.escape(name.lower()) for name in names) or "(?!)").search


def names_any(request: Request, names: Iterable[str]) -> bool:
    """Whether one of them stands anywhere in it, even in free text."""
    return spells_any(f"{request.target}\n{request.body.decode(errors='replace')}", names)


def spells_any(text: str, names: Iterable[str]) -> bool:
    """As `has_any`, but it also sees through the escapes of JSON, SPARQL and URLs."""
    plain = text
    if "\\" in text:
        plain = _ESCAPE.sub(lambda escape: chr(int(code, 16)) if (code := escape[1] or escape[2]) else "", text)
        plain = plain.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # Joins surrogate pairs.
        text += f"\n{plain}"
    if "%" in plain or "+" in plain:
        text += f"\n{unquote_plus(plain)}"
    return has_any(text, names)
