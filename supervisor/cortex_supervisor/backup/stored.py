"""A triple, memory or proof as the archive holds it, and the request that makes it again. No I/O."""

import json
import math
from collections.abc import Collection
from typing import Any, NamedTuple

from blake3 import blake3

from cortex_supervisor.archive.changes import changes_of
from cortex_supervisor.cortex import bodies
from cortex_supervisor.cortex.memories import as_request
from cortex_supervisor.cortex.messages import BODY_LIMIT, Request, as_json
from cortex_supervisor.cortex.protected import spells_any
from cortex_supervisor.cortex.requests import body_for, body_for_triple
from cortex_supervisor.cortex.routes import Kind, Route, Store
from cortex_supervisor.cortex.triples import Triple
from cortex_supervisor.journal.write import Write

JSON = "application/json"
CHECKPOINT = as_json(Kind.CHECKPOINT)
NEVER_TOO_LARGE = BODY_LIMIT // 8
"""Text of this length fits in a request, however it has to be escaped."""
# A triple is put back in no more bytes than it came in, but for the spelling of one number.
_CHECKED_ABOVE = dict.fromkeys((Kind.TRIPLE, Kind.BATCH), BODY_LIMIT - 128) | dict.fromkeys(
    (Kind.EVENTS, Kind.REMEMBER), NEVER_TOO_LARGE
)
_TRIPLES = Store.TRIPLES.value  # Looking up a member of an enum is slow, for what is done once a row.
_decode = json.JSONDecoder().raw_decode


class Stored(NamedTuple):
    """The three parts are as in `archive.changes.Change`."""

    store: str
    id: str
    subject: str
    predicate: str | None
    content: str
    created_at: float = 0.0
    earlier_ids: str = ""
    """With commas between them."""

    @property
    def ids(self) -> list[str]:
        return [each for each in (self.id, *self.earlier_ids.split(",")) if each]

    @property
    def key(self) -> str:
        return key_of(self.store, self.id, self.subject, self.content)

    @property
    def kind(self) -> str:
        if self.store == _TRIPLES:
            return "triple"
        if self.store == Store.PROOFS:
            return "checkpoint" if self.subject == CHECKPOINT else "proof"
        return "memory"

    def triple(self) -> Triple | None:
        """None for any other entry, and for damage."""
        if self.store != _TRIPLES:
            return None
        try:
            parts, end = _decode(text := f"[{self.subject},{self.predicate},{self.content}]")
            return Triple._make(parts) if end == len(text) else None
        except (ValueError, TypeError):
            return None

    def fields(self) -> dict[str, Any] | None:
        """Those of the request that makes it. None for a proof whose data Cortex never showed, and for damage."""
        try:
            match self.kind:
                case "triple":
                    return triple._asdict() if (triple := self.triple()) else None
                case "memory":
                    return as_request(json.loads(self.content))
                case "checkpoint":
                    return {"label": json.loads(self.content).get("label")}
            return dict(bodies.read(bodies.PROOFS, JSON, f'{{"proofs":[{self.content}]}}'.encode())["proofs"][0])
        except (ValueError, LookupError, TypeError, AttributeError, bodies.InvalidBody):
            return None

    def body(self) -> bytes | None:
        """Of that request. None if no request makes exactly this."""
        if triple := self.triple():
            # An id is a checksum too. It fails for a kind of value that only Cortex's own tools can store.
            return body_for_triple(triple) if triple.id() == self.id else None
        if (fields := self.fields()) is None:
            return None
        if self.store == Store.PROOFS and len(body := self.content.encode()) <= BODY_LIMIT:
            return body
        return body_for(fields)

    def is_protected(self, names: Collection[str]) -> bool:
        return spells_any(f"{self.subject}{self.predicate}{self.content}", names)

    def document(self, protected: Collection[str]) -> dict[str, Any]:
        """For showing. Of a protected entry it has only the names."""
        fields = self.fields() or {}
        if self.is_protected(protected):
            names = ("subject", "predicate", "entry_type", "proof_type")
            fields = {name: fields[name] for name in names if name in fields} | {"protected": True}
        return {"kind": self.kind, "id": self.id, **fields}


def key_of(store: str, entry_id: str, subject: str, content: str) -> str:
    """Equal for entries that say the same. A memory or proof that is put back has another id and time."""
    if store == _TRIPLES:
        return entry_id
    said = Stored(store, entry_id, subject, None, content).fields() or [entry_id]
    return blake3(json.dumps(said, sort_keys=True).encode()).hexdigest()


def check_restorable(route: Route, request: Request) -> None:
    """Raises InvalidBody for a write that would store something which no request could put back."""
    if request.size > _CHECKED_ABOVE.get(route.kind, math.inf):
        try:
            changes = changes_of(Write(0, route, request))
        except bodies.InvalidBody:
            return
        for store, entry_id, subject, predicate, content, _, _ in changes:
            entry = Stored(store, entry_id, subject or "", predicate, content or "")
            if len(f"{subject}{predicate}{content}") > NEVER_TOO_LARGE and entry.body() is None:
                message = "It would store an entry of more than 1 MiB, which could not be put back after a loss."
                raise bodies.InvalidBody(413, "PAYLOAD_TOO_LARGE", message)
