"""One write, as the journal holds it."""

from dataclasses import dataclass
from typing import Any

from cortex_supervisor.cortex.messages import Request
from cortex_supervisor.cortex.routes import Route, lookup

COLUMNS = "seq, method, target, headers, body, id, sent_at"

LARGEST_PARSED_INLINE = 64 * 1024
"""A larger body would hold up the event loop."""


@dataclass(slots=True, eq=False)
class Write:
    seq: int
    route: Route
    request: Request
    id: str = ""
    sent_at: float | None = None
    stored: bool = False
    """It has a row."""
    done: bool = False
    """For a `remember`: Cortex has it, as its answer said or a look has shown."""
    touches: frozenset[str] | None = None
    """The ids of its triples, once somebody has needed them. Empty if they could be any."""

    @classmethod
    def from_row(cls, row: Any) -> "Write":
        seq, method, target, headers, body, entry_id, sent_at = row
        request = Request(method, target, headers, body)
        return cls(seq, lookup(method, request.path), request, entry_id, sent_at, stored=True)
