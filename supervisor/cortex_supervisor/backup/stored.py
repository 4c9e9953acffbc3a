"""A triple, memory or proof as the archive holds it, and the request that makes it again. No I/O."""

import json
import math
from collections.abc import Collection
from typing import Any, NamedTuple

from blake3 import blake3

from cortex_supervisor.cortex import bodies
from cortex_supervisor.cortex.memories import as_request
from cortex_supervisor.cortex.messages import BODY_LIMIT, Request, as_json
from cortex_supervisor.cortex.numbers import literal_for
from cortex_supervisor.cortex.protected import names_any
from cortex_supervisor.cortex.routes import Kind, Store
from cortex_supervisor.cortex.triples import Triple

JSON = "application/json"
CHECKPOINT = as_json(Kind.CHECKPOINT)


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
    def kind(self) -> str:
        if self.store == Store.PROOFS:
            return "checkpoint" if self.subject == CHECKPOINT else "proof"
        return "triple" if self.store == Store.TRIPLES else "memory"

    def fields(self) -> dict[str, Any] | None:
        """Those of the request that makes it. None for a proof whose data Cortex never showed, and for damage."""
        try:
            match self.kind:
                case "triple":
                    parts = json.loads(f"[{self.subject},{self.predicate},{self.content}]")
                    return dict(zip(Triple._fields, parts, strict=True))
                case "memory":
                    return as_request(json.loads(self.content))
                case "checkpoint":
                    return {"label": json.loads(self.content).get("label")}
            return dict(bodies.read(bodies.PROOFS, JSON, f'{{"proofs":[{self.content}]}}'.encode())["proofs"][0])
        except (ValueError, LookupError, TypeError, AttributeError, bodies.InvalidBody):
            return None

    def body(self) -> bytes | None:
        """Of that request. None if no request makes exactly this."""
        if (fields := self.fields()) is None:
            return None
        # An id is a checksum too. It fails for a kind of value that only Cortex's own tools can store.
        if self.store == Store.TRIPLES and Triple(**fields).id() != self.id:
            return None
        body = (self.content if self.store == Store.PROOFS else exact_json(fields)).encode()
        return body if len(body) <= BODY_LIMIT else None

    def is_protected(self, names: Collection[str]) -> bool:
        return names_any(Request("", "", body=f"{self.subject}{self.predicate}{self.content}".encode()), names)


def key_of(store: str, entry_id: str, subject: str, content: str) -> str:
    """Equal for entries that say the same. A memory or proof that is put back has another id and time."""
    if store == Store.TRIPLES:
        return entry_id
    said = Stored(store, entry_id, subject, None, content).fields() or [entry_id]
    return blake3(json.dumps(said, sort_keys=True).encode()).hexdigest()


def exact_json(value: object) -> str:
    """JSON from which Cortex reads exactly these floats. Raises ValueError for one that is not finite."""
    if isinstance(value, dict):
        return "{" + ",".join([f"{as_json(name)}:{exact_json(item)}" for name, item in value.items()]) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(exact_json, value)) + "]"
    if not isinstance(value, float):
        return as_json(value)
    if not math.isfinite(value):
        raise ValueError("it has a number that is not finite")
    return literal_for(value)
