"""The Mayros dialect: what the proxy changes at its edge, so that Mayros and Cortex understand each other.

No I/O. Inside the proxy, in the journal and in the archive, everything has Cortex's shapes.
"""

from collections.abc import Callable, Sequence

from cortex_supervisor.cortex.messages import JSON_HEADER, Answer, Request
from cortex_supervisor.cortex.routes import API, ONE_EVENT, VERIFY_BY_POST, Route, lookup
from cortex_supervisor.dialect import dag, limits, names, proofs, traces
from cortex_supervisor.dialect.scope import Scope

# Shares of Mayros's `timeoutMs`: until we stop waiting for Cortex, for a read that the archive then needs time to
# answer and for any other request; and until there must be an answer.
READS_SHARE, OTHERS_SHARE, WHOLE_SHARE = 0.7, 0.85, 0.95


def _route(method: str, path: str) -> Route:
    return lookup(method, f"{API}/{path}")


def _some_json(scope: Scope, request: Request, answer: Answer) -> Answer:
    """Mayros parses the body of every 200."""
    if answer.body or not scope.is_here:
        return answer
    return answer._replace(headers=answer.headers + JSON_HEADER, body=b"{}")


_TRACES, _TRIPLES = _route("POST", "events"), _route("GET", "triples")
_REQUESTS: dict[Route, Callable[[Scope, Request], Request]] = {
    _route("GET", "events"): traces.to_list,
    ONE_EVENT: traces.to_find,
    _route("POST", "validate"): proofs.to_validate,
    _route("POST", "proofs"): proofs.to_submit,
    _route("POST", "dag/sync"): dag.to_sync,
    VERIFY_BY_POST: dag.to_verify,
}
_WITH_NAMES: dict[Route, Callable[[Scope, Request, bytes], bytes]] = {
    _route("POST", "triples"): names.in_triples,
    _TRIPLES: names.in_triples,
    _route("GET", "triples/{id}"): names.in_triples,
    _route("GET", "dag/at/{id}"): names.in_triples,
    _route("POST", "triples/batch"): names.in_batch,
    _route("POST", "query"): names.in_matches,
    _route("GET", "query/subjects"): names.in_subjects,
}
_ANSWERS: dict[Route, Callable[[Scope, Request, Answer], Answer]] = {
    _route("GET", "query/predicates"): names.in_predicates,
    _route("GET", "events"): traces.listed,
    ONE_EVENT: traces.found,
    _route("POST", "validate"): proofs.validated,
    _route("POST", "proofs"): proofs.submitted,
    _route("POST", "proofs/verify/batch"): proofs.verified,
    _route("GET", "dag/history"): dag.history,
    _route("GET", "dag/chain"): dag.history,
    _route("POST", "dag/sync"): dag.synced,
    _route("POST", "memory/restore/{id}"): _some_json,
    _route("POST", "memory/index/rebuild"): _some_json,
}


def for_cortex(scope: Scope, route: Route, request: Request) -> Sequence[Request]:
    """Only traces become more than one request. Raises InvalidBody for what cannot be put in Cortex's shape."""
    if route is _TRACES and scope.is_on:
        return traces.to_store(request)
    translate = _REQUESTS.get(route)
    return (translate(scope, request) if translate and scope.is_on else request,)


def receipt(scope: Scope, route: Route, request: Request, make: Callable[[Route, Request], Answer]) -> Answer:
    """The answer to a write as its client sent it, where `make` gives the answer to one in Cortex's shape."""
    answers = [make(route, part) for part in for_cortex(scope, route, request)]
    return traces.stored(answers) if answers[1:] else for_mayros(scope, route, request, answers[0])


def may_change(scope: Scope, route: Route, answer: Answer) -> bool:
    """Cheap, since it is asked of every answer."""
    if route in _WITH_NAMES:
        return scope.may_be_in(answer.body) and answer.ok
    return route in _ANSWERS and scope.is_on and answer.ok


def for_mayros(scope: Scope, route: Route, request: Request, answer: Answer) -> Answer:
    """`route` and `request` are as the client sent them."""
    if not may_change(scope, route, answer):
        return answer
    if request.method == "HEAD" and not answer.body:  # The length of a body that we have not seen cannot be told.
        return answer._replace(head_length=None) if scope.is_for_all else answer
    if route in _ANSWERS:
        return _ANSWERS[route](scope, request, answer)
    body = _WITH_NAMES[route](scope, request, answer.body)
    return answer._replace(body=limits.as_asked(request, body) if route is _TRIPLES else body)
