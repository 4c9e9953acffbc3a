"""One write, as the journal holds it."""

from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from cortex_supervisor.cortex import bodies
from cortex_supervisor.cortex.messages import JSON_HEADER, Request
from cortex_supervisor.cortex.routes import Kind, Route, hex_id, id_in
from cortex_supervisor.cortex.triples import Triple

REPAIR_HEADERS = b"host: localhost\r\nx-cortex-client: cortex-supervisor\r\n" + JSON_HEADER
"""They mark a write that only gives Cortex what the archive holds, and that is therefore no change."""


class Unsaved(NamedTuple):
    """The writes to one store that Cortex may not have, from a given moment on."""

    seqs: list[int]
    first_new: int
    """Every write from this sequence number on is among them too."""


@dataclass(slots=True, eq=False)
class Write:
    seq: int
    """Its place in the order of delivery, and its id in `queue list`. No two writes ever get the same."""
    route: Route
    request: Request
    id: str = ""
    """The memory or proof that it makes or deletes."""
    sent_at: float | None = None
    """Set on disk before a send whose repeat does harm."""
    accepted_at: float = 0.0
    error: str | None = None

    def triple_ids(self) -> set[str]:
        """Empty if they cannot be told."""
        if self.route.kind is Kind.DELETE_TRIPLE:
            return {target} if hex_id(target := id_in(self.route, self.request)) else set()
        with suppress(bodies.InvalidBody):
            return set(map(Triple.id, bodies.created_triples(self.route.kind, self.request)))
        return set()
