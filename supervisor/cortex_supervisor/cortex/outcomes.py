"""What an answer from Cortex says about the request, and about Cortex."""

import re

from cortex_supervisor.cortex.messages import Answer
from cortex_supervisor.cortex.routes import API, Kind, Route

# Cortex answers 500 to these mistakes of a client. Only the message tells them from a fault of its own.
_CAUSED_BY_CLIENT = {
    f"{API}/triples": ("Graph error: duplicate:",),
    f"{API}/dag/at/{{id}}": ("Internal error: not found:",),
    f"{API}/dag/verify/{{id}}": ("Internal error: config error:",),
    f"{API}/dag/sync/pull": (
        "Internal error: Failed to contact peer",
        "Internal error: Peer returned status",
        "Internal error: Invalid peer response",
    ),
    f"{API}/p2p/peers": ("",),
    f"{API}/memory/remember": ("Internal error: Memory store failed:",),  # Too large, before 0.7.6.
    "/internal/raft/append-entries": ("Internal error: Raft not initialized",),
    "/internal/raft/vote": ("Internal error: Raft not initialized",),
    "/internal/raft/snapshot": ("Internal error: Raft not initialized",),
    "/internal/raft/snapshot-chunk": ("Internal error: ",),
}
# The tools of Cortex's MCP server that change the graph. Any other call to `/mcp` leaves the archive right.
MCP_WRITERS = (
    *("aingle_create_triple", "aingle_batch_insert", "aingle_delete_triple", "aingle_sandbox_delete"),
    *("aingle_dag_prune", "aingle_ingest", "aingle_edit_note", "aingle_propose_note"),
    *("aingle_tag_add", "aingle_tag_remove", "aingle_create_folder"),
)


def blames_storage(message: str) -> bool:
    return re.search(r"Graph error: storage error|sled [\w ]+ error|No space left on device", message) is not None


def is_fault(route: Route, answer: Answer) -> bool:
    """Whether Cortex failed, as opposed to doing or refusing what it was asked."""
    if answer.status == 422 and route.kind is Kind.PROOF:  # So Cortex words a failure to store one.
        return blames_storage(str(answer.fields().get("error")))
    if answer.status != 500:
        return answer.status > 500
    message = answer.fields().get("error")
    if route.method == "GET" and "{id}" not in route.path:
        return True
    return not (isinstance(message, str) and message.startswith(_CAUSED_BY_CLIENT.get(route.path, ())))


def has_unknown_effect(route: Route, answer: Answer) -> bool:
    """Whether triples may have changed in a way that the request does not tell."""
    if route.path == "*":
        return answer.ok and route.kind is not Kind.READ
    changed = {f"{API}/skills/sandbox/{{id}}": "triples_removed", f"{API}/dag/sync/pull": "ingested"}.get(route.path)
    return changed is not None and answer.ok and bool(answer.fields().get(changed))


def new_id_in(route: Route, answer: Answer) -> str | None:
    """The id that Cortex has invented for a memory, proof or checkpoint."""
    new_id = answer.fields().get({Kind.PROOF: "proof_id", Kind.CHECKPOINT: "checkpointId"}.get(route.kind, "id"))
    return new_id if isinstance(new_id, str) else None


def was_already_done(route: Route, answer: Answer) -> bool:
    """Whether this is how Cortex answers the repeat of a write that it has applied."""
    if route.kind is Kind.TRIPLE:
        return answer.status == 500 and not is_fault(route, answer)
    return route.kind in (Kind.DELETE_TRIPLE, Kind.DELETE_PROOF, Kind.FORGET) and answer.status == 404
