"""Which requests a client that may change nothing can be allowed."""

from cortex_supervisor.cortex.routes import API, ONE_EVENT, ROUTES, VERIFY_BY_POST, Kind, lookup

# The table calls these reads, because they need no place in the journal.
_WITH_EFFECTS = {
    f"{API}/proofs/{{id}}/verify",  # Both store their verdict in the proof.
    f"{API}/proofs/verify/batch",
    f"{API}/memory/restore/{{id}}",  # Does nothing in 0.9.1, and is meant to replace every memory.
    f"{API}/auth/token",  # Issues credentials.
}
_READS = frozenset(route for route in ROUTES if route.kind is Kind.READ and route.path not in _WITH_EFFECTS)
_READS |= {ONE_EVENT, VERIFY_BY_POST}


def only_reads(method: str, path: str) -> bool:
    """False for an unknown route, whatever its method."""
    return lookup(method, path) in _READS
