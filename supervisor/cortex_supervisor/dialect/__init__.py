"""The Mayros dialect: what the proxy changes at its edge, so that Mayros and Cortex understand each other.

No I/O. Inside the proxy, in the journal and in the archive, everything has Cortex's shapes.
"""

import math
from collections.abc import Callable

from cortex_supervisor.cortex.messages import Answer, Request
from cortex_supervisor.cortex.routes import API, Route
from cortex_supervisor.dialect import names, traces
from cortex_supervisor.settings.models import Settings

# Shares of Mayros's `timeoutMs`: until we stop waiting for Cortex, for a read that the archive then needs time to
# answer and for any other request; and until there must be an answer.
READS_SHARE, OTHERS_SHARE, WHOLE_SHARE = 0.7, 0.85, 0.95

_REQUESTS: dict[tuple[str, str], Callable[[Request], Request]] = {
    ("POST", f"{API}/events"): traces.to_store,
    ("GET", f"{API}/events"): traces.to_list,
}
_ANSWERS: dict[tuple[str, str], Callable[[Request, bytes], bytes]] = {
    ("POST", f"{API}/triples"): names.in_triples,
    ("GET", f"{API}/triples"): names.in_triples,
    ("GET", f"{API}/triples/{{id}}"): names.in_triples,
    ("POST", f"{API}/triples/batch"): names.in_batch,
    ("POST", f"{API}/query"): names.in_matches,
    ("GET", f"{API}/query/subjects"): names.in_list,
    ("GET", f"{API}/query/predicates"): names.in_list,
    ("GET", f"{API}/events"): traces.listed,
}


def deadline(settings: Settings, started: float, share: float) -> float:
    """Other clients than Mayros have none."""
    if settings.supervisor.dialect != "mayros":
        return math.inf
    return started + share * settings.cortex.resilience.timeout_ms / 1000


def for_cortex(route: Route, request: Request) -> Request:
    """Raises InvalidBody for traces that cannot be put in Cortex's shape."""
    translate = _REQUESTS.get((route.method, route.path))
    return translate(request) if translate else request


def changes_answers_of(route: Route) -> bool:
    return (route.method, route.path) in _ANSWERS


def for_mayros(route: Route, request: Request, answer: Answer) -> Answer:
    """`request` is as Mayros sent it."""
    translate = _ANSWERS.get((route.method, route.path))
    if not translate or not answer.ok:
        return answer
    return answer._replace(body=translate(request, answer.body) if answer.body else b"", head_length=None)
