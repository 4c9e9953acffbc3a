"""The table of fallbacks, for every kind of request and every cause of a miss."""

import json

import pytest

from cortex_supervisor.cortex.messages import JSON_HEADER, Request
from cortex_supervisor.cortex.routes import ROUTES, lookup
from cortex_supervisor.dialect.scope import Scope
from cortex_supervisor.proxy.call import Client, Fallback, admit
from cortex_supervisor.proxy.misses import FALLBACKS, Cause, Miss, next_fallback
from cortex_supervisor.settings.models import Settings
from tests.support import api


def tried(method, target, cause, body=None, *, takes_fallbacks=True):
    request = Request(method, target, JSON_HEADER, json.dumps(body or {}).encode())
    client = Client(bool, None, None, takes_fallbacks)
    [call] = admit(lookup(method, request.path), request, client, Settings(), Scope("auto"), 0.0)
    while fallback := next_fallback(call, Miss(cause, "")):
        yield fallback
        call = call.without(fallback)


def test_every_cause_has_a_row():
    assert FALLBACKS.keys() == set(Cause)


@pytest.mark.parametrize(
    ("cause", "of_a_read", "of_a_write"),
    [
        (Cause.AWAY, [Fallback.ARCHIVE, Fallback.CORTEX_AGAIN, Fallback.EMPTY], [Fallback.QUEUED]),
        (Cause.FAILED, [Fallback.ARCHIVE, Fallback.EMPTY], [Fallback.QUEUED]),
        (Cause.CROWDED, [Fallback.ARCHIVE, Fallback.CORTEX_AGAIN], [Fallback.QUEUED]),
        (Cause.THROTTLED, [], [Fallback.QUEUED]),
        *((cause, [], []) for cause in (Cause.OVER_ITS_LIMIT, Cause.IN_DOUBT, Cause.SUSPECT, Cause.CLIENT_LEFT)),
    ],
)
def test_each_cause_leads_to_its_fallbacks_in_order(cause, of_a_read, of_a_write):
    assert list(tried("GET", api.TRIPLES, cause)) == of_a_read
    assert list(tried("POST", api.TRIPLES, cause, api.triple("a"))) == of_a_write


def test_a_client_that_takes_no_fallbacks_gets_none_on_any_route():
    for route in ROUTES:
        for cause in Cause:
            assert not list(tried(route.method, route.path, cause, takes_fallbacks=False))
