"""Lifts the limit from a look-up of one protected subject of Mayros's.

Each use of an API key adds a triple, and Mayros reads only the first 100. Past that it would miss the revocation.
"""

import re
from collections.abc import Sequence
from urllib.parse import parse_qsl, urlencode

from cortex_supervisor.cortex.bodies import InvalidBody
from cortex_supervisor.cortex.lookups import MOST_MATCHES, parameters, subject_in
from cortex_supervisor.cortex.messages import Request
from cortex_supervisor.cortex.numbers import I64_MAX
from cortex_supervisor.cortex.protected import has_any
from cortex_supervisor.cortex.routes import API, Route
from cortex_supervisor.dialect.documents import encoded, fields_of
from cortex_supervisor.dialect.scope import Scope

KEYS = ":apikey:"
"""Protected whatever the settings say, since only the dialect makes a key valid at all."""

_ECHO = re.compile(rb'("limit":\s*)%d(?=,\s*"offset":\s*\d+\}\s*\Z)' % I64_MAX)


def lifted(scope: Scope, route: Route, request: Request, protected: Sequence[str]) -> Request | None:
    """None for any other request."""
    if route.path not in (f"{API}/triples", f"{API}/query") or request.method == "HEAD":
        return None
    try:
        subject = subject_in(route, request)
        if subject is None or not (scope.covers(subject) and has_any(subject, protected)):
            return None
        if request.method == "POST":
            fields = fields_of(request)
            return request._replace(body=encoded(fields | {"limit": MOST_MATCHES})) if fields else None
        parameters(request.target, "limit")
    except InvalidBody:  # It is Cortex's to refuse.
        return None
    others = [pair for pair in parse_qsl(request.target.partition("?")[2], True) if pair[0] != "limit"]
    return request._replace(target=f"{request.path}?{urlencode([*others, ('limit', I64_MAX)])}")


def as_asked(request: Request, body: bytes) -> bytes:
    """A list ends with its limit, which should be the client's own."""
    if not (echo := _ECHO.search(body, max(0, len(body) - 100))):
        return body
    return b"%b%d%b" % (body[: echo.end(1)], parameters(request.target, "limit")["limit"], body[echo.end() :])
