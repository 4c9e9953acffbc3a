"""Cortex's API, in the few words that tests need."""

TRIPLES = "/api/v1/triples"
REMEMBER = "/api/v1/memory/remember"
RECALL = "/api/v1/memory/recall"
HEALTH = "/api/v1/health"
FLUSH = "/api/v1/flush"
EVENTS = "/api/v1/events"
PROOFS = "/api/v1/proofs"
FALLBACK = "X-Cortex-Fallback"
STRICT = {FALLBACK: "off"}


def triple(name):
    return {"subject": f"test:{name}", "predicate": "test:is", "object": str(name)}


def memory(name):
    return {"entry_type": "note", "data": str(name)}


def events(*names):
    common = {"event_type": "tool_call", "agent_id": "agent", "timestamp": "2026-01-01T00:00:00Z"}
    return {"namespace": "test", "events": [{"id": str(name), **common} for name in names]}


def proof(name):
    return {"proof_type": "knowledge", "proof_data": {"name": str(name)}}


def _truth(answer):
    assert answer.status == 200, answer
    return answer.json


def stored_triples(http):
    """The names given to `triple`, sorted."""
    listed = _truth(http.get(f"{TRIPLES}?predicate=test:is&limit=1000000", headers=STRICT))["triples"]
    return sorted(each["object"] for each in listed)


def stored_memories(http):
    """The names given to `memory`, sorted, with one for each copy."""
    return sorted(each["data"] for each in _truth(http.post(RECALL, {}, headers=STRICT)))


def stored_events(http):
    return sorted(
        each["id"] for each in _truth(http.get(f"{EVENTS}?namespace=test&limit=100000", headers=STRICT))["events"]
    )
