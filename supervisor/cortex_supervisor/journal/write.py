"""One write, as the journal holds it."""

from dataclasses import dataclass
from typing import Any

from cortex_supervisor.cortex.messages import Request
from cortex_supervisor.cortex.routes import Route, lookup

COLUMNS = "seq, method, target, headers, body, id, sent_at"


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
    """Cortex took it."""
    touches: frozenset[str] | None = None
    """The ids of its triples, once somebody has needed them. Empty if they could be any."""

    @classmethod
    def from_row(cls, row: Any) -> "Write":
        seq, method, target, headers, body, entry_id, sent_at = row
        request = Request(method, target, headers, body)
        return cls(seq, lookup(method, request.path), request, entry_id, sent_at, stored=True)
