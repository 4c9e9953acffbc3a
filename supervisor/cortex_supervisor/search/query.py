"""What a search asks for, read from the parameters of its route. No I/O."""

import re
from collections.abc import Mapping
from typing import NamedTuple, Self

from cortex_supervisor.errors import SupervisorError

KINDS = ("triple", "memory")
LONGEST_QUERY = 1000
DEFAULT_LIMIT = 20
MOST_RESULTS = 1000
_FURTHEST_OFFSET = 999_999_999


class BadQuery(SupervisorError):
    pass


class Query(NamedTuple):
    text: str
    kind: str | None = None
    prefix: str = ""
    limit: int = DEFAULT_LIMIT
    offset: int = 0

    @classmethod
    def read(cls, given: Mapping[str, object]) -> Self:
        """A parameter that is empty counts as left out."""
        text, kind, prefix, limit, offset = (
            str(given.get(name, "")) for name in ("q", "kind", "prefix", "limit", "offset")
        )
        if not text.strip():
            raise BadQuery("the query is empty. Give one or more words to look for.")
        if len(text) > LONGEST_QUERY:
            raise BadQuery(
                f"the query has {len(text):,} characters, and the most is {LONGEST_QUERY:,}. "
                "Keep the words that tell the entry from others."
            )
        if kind and kind not in KINDS:
            raise BadQuery(f"kind must be {' or '.join(KINDS)}.")
        page = _number("limit", limit, DEFAULT_LIMIT, MOST_RESULTS), _number("offset", offset, 0, _FURTHEST_OFFSET)
        return cls(text, kind or None, prefix, *page)


def _number(name: str, given: str, default: int, most: int) -> int:
    if given and not (re.fullmatch(r"[0-9]{1,9}", given) and int(given) <= most):
        raise BadQuery(f"{name} must be a whole number from 0 to {most:,}.")
    return int(given or default)
