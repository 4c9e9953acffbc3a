"""The answer that Cortex gives to a write, made without Cortex."""

from datetime import UTC, datetime

from cortex_supervisor.cortex import bodies
from cortex_supervisor.cortex.messages import Answer, Request
from cortex_supervisor.cortex.routes import Kind, Route, hex_id, id_in


def receipt(route: Route, request: Request, memory_id: str = "") -> dict[str, object]:
    """The body of the success. Raises InvalidBody for a request that Cortex would plainly refuse."""
    body = (request.content_type, request.body)
    now = datetime.now(UTC).isoformat()
    match route.kind:
        case Kind.TRIPLE:
            return bodies.parse_triple(*body).echo(now)
        case Kind.BATCH:
            inserted = [triple.echo(now, in_batch=True) for triple in bodies.parse_batch(*body)]
            return {"inserted": inserted, "total": len(inserted), "duplicates": 0}
        case Kind.EVENTS:
            return dict(bodies.parse_events(*body))
        case Kind.PROOF | Kind.CHECKPOINT:
            return {}  # These are only ever resent, so nobody reads it.
        case Kind.REMEMBER:
            bodies.read(bodies.MEMORY, *body)
            return {"id": memory_id}
        case Kind.DELETE_PROOF:
            return {"proof_id": id_in(route, request), "deleted": True}
        case _:
            if not hex_id(target := id_in(route, request)):
                raise bodies.InvalidBody(400, "INVALID_INPUT", "Invalid input: an id is 64 hexadecimal digits")
            return {"id": target, "deleted": True}


def queued_answer(route: Route, request: Request, memory_id: str = "") -> Answer:
    return as_queued(receipt(route, request, memory_id))


def as_queued(document: dict[str, object]) -> Answer:
    return Answer.of(202, document, "queued")


def first_answer(route: Route, request: Request, memory_id: str = "") -> Answer:
    """What the client would have had, if the answer to an attempt that arrived had not been lost."""
    if route.kind in (Kind.DELETE_TRIPLE, Kind.FORGET):
        return Answer(204)
    return Answer.of(200 if route.kind is Kind.DELETE_PROOF else 201, receipt(route, request, memory_id))
