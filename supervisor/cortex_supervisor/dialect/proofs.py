"""Validation and proofs, between Mayros's shapes and Cortex's. Only a request that Cortex would refuse is changed."""

from cortex_supervisor.cortex.messages import Answer, Request
from cortex_supervisor.cortex.routes import PROOF_TYPES
from cortex_supervisor.dialect.documents import encoded, fields_of, with_added
from cortex_supervisor.dialect.scope import Scope


def to_validate(_: Scope, request: Request) -> Request:
    if "triples" in (fields := fields_of(request)) or "statements" not in fields:
        return request
    return request._replace(body=encoded({"triples": fields.pop("statements"), **fields}))


def validated(_: Scope, request: Request, answer: Answer) -> Answer:
    """Mayros looks for the messages about its statements in one list."""
    if "triples" in fields_of(request):
        return answer
    results = answer.fields().get("results", ())
    return with_added(answer, {"messages": [message for result in results for message in result["messages"]]})


def to_submit(_: Scope, request: Request) -> Request:
    """Mayros may capitalise the type, and give any map as metadata."""
    fields, changes = fields_of(request), dict[str, object]()
    if isinstance(kind := fields.get("proof_type"), str) and kind not in PROOF_TYPES and kind.lower() in PROOF_TYPES:
        changes["proof_type"] = kind.lower()
    if isinstance(given := fields.get("metadata"), dict) and not {"tags", "extra"} <= given.keys():
        own = {name: given.pop(name) for name in ("submitter", "tags", "extra") if name in given}
        changes["metadata"] = {"tags": [], "extra": given} | own
    return request._replace(body=encoded(fields | changes)) if changes else request


def submitted(_: Scope, request: Request, answer: Answer) -> Answer:
    said = answer.fields()
    return with_added(answer, {"id": said.get("proof_id"), "created_at": said.get("submitted_at"), "status": "pending"})


def verified(_: Scope, request: Request, answer: Answer) -> Answer:
    verdicts = answer.fields().get("verifications", ())
    return with_added(answer, {"results": [{"id": each["proof_id"], "verified": each["valid"]} for each in verdicts]})
