"""What a write does to the contents, in the archive's terms. No I/O."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from cortex_supervisor.cortex import bodies
from cortex_supervisor.cortex.memories import snapshot_entry
from cortex_supervisor.cortex.messages import as_json
from cortex_supervisor.cortex.routes import Kind, Store, id_in
from cortex_supervisor.cortex.triples import Triple
from cortex_supervisor.journal.write import Write


class Change(NamedTuple):
    """Stores an entry, or with no content deletes it. The three parts are JSON text."""

    store: str
    id: str
    subject: str | None
    """A triple's subject, a memory's type, or whether it is a proof or a checkpoint."""
    predicate: str | None
    content: str | None
    """A triple's object, a memory as the snapshot holds it but for its id, or the request that makes a proof."""
    at: float
    client: str | None
    """None for what we found in Cortex."""


def of_triple(triple_id: str, triple: Triple, at: float, client: str | None) -> Change:
    subject, predicate, value = map(as_json, triple)
    return Change(Store.TRIPLES, triple_id, subject, predicate, value, at, client)


def of_memory(memory_id: str, entry: Mapping[str, Any], at: float, client: str | None) -> Change:
    content = as_json({name: value for name, value in entry.items() if name != "id"})
    return Change(Store.MEMORIES, memory_id, as_json(entry["entry_type"]), None, content, at, client)


def of_proof(proof_id: str, kind: Kind, body: str, at: float, client: str | None) -> Change:
    return Change(Store.PROOFS, proof_id, as_json(kind), None, body, at, client)


def ending(store: str, entry_id: str, at: float, client: str | None) -> Change:
    return Change(store, entry_id, None, None, None, at, client)


def changes_of(write: Write) -> Sequence[Change]:
    """Raises InvalidBody for a body that we cannot read."""
    route, request, at, client = write.route, write.request, write.accepted_at, write.request.client
    match route.kind:
        case Kind.REMEMBER:
            given = bodies.read(bodies.MEMORY, request.content_type, request.body)
            return [of_memory(write.id, snapshot_entry(given, at), at, client)]
        case Kind.PROOF | Kind.CHECKPOINT:
            return [of_proof(write.id, route.kind, request.body.decode(errors="replace"), at, client)]
        case Kind.DELETE_TRIPLE | Kind.FORGET | Kind.DELETE_PROOF:
            return [ending(str(route.store), write.id or id_in(route, request), at, client)]
        case _:
            return [of_triple(each.id(), each, at, client) for each in bodies.created_triples(route.kind, request)]
