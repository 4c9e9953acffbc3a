import json
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cortex_supervisor.cortex.messages import JSON_HEADER, Request
from cortex_supervisor.cortex.protected import is_protected, names_any
from cortex_supervisor.cortex.routes import lookup
from cortex_supervisor.settings.models import Supervisor
from tests.support import api

DEFAULTS = Supervisor().protected_names


def in_target(target):
    return Request("GET", target)


def in_body(body):
    return Request("POST", "/api/v1/query", body=body)


@pytest.mark.parametrize(
    "request_",
    [
        in_target("/api/v1/triples?subject=ns:secret:db"),
        in_target("/api/v1/triples?limit=1&predicate=ns%3Aapikey%3ahash"),
        in_target("/api/v1/triples?subject=ns:%61%63%6C:x"),
        in_target("/api/v1/events/ns:fuel:1/chain"),
        in_body(b'{"object": {"node": "ns:venture:1"}}'),
        in_body(b'{"subject": "NS:PERMISSION:1"}'),
        in_body(rb'{"subject": "ns\u003a\u0073ecret\u003Adb"}'),
        in_body(rb'{"query": "SELECT * { <ns\\u003Asecret\\U0000003Adb> ?p ?o }"}'),
        in_body(rb'{"query": "SELECT * { ns:a\\:secret\\:db ?p ?o }"}'),
        in_body(b'\xff{"subject": "ns:secret:db"'),
        in_body(b" " * 1_000_000 + b'"ns:secret:db"'),
    ],
    ids=lambda request_: (request_.body.strip() or request_.target.encode()).decode(errors="ignore"),
)
def test_a_protected_name_is_found_however_it_is_spelt(request_):
    assert names_any(request_, DEFAULTS)


@pytest.mark.parametrize(
    "request_",
    [
        in_target("/api/v1/triples?subject=ns:memory:1"),
        in_target("/api/v1/triples?subject=ns:rule:global:1"),
        in_target("/api/v1/triples?subject=ns:secretary:1"),
        in_body(b'{"text": "the secret: fuel, and permission"}'),
        in_body(rb"\u12 \U0011ffff \ud800 %zz %ff" + b"\xff\\"),
        Request("POST", "/api/v1/query?x=:sec", body=b"ret:"),
    ],
)
def test_ordinary_and_malformed_requests_are_not_protected(request_):
    assert not names_any(request_, DEFAULTS)


@pytest.mark.parametrize(
    ("method", "target", "document", "expected"),
    [
        ("POST", "triples", api.triple("a") | {"subject": "ns:secret:a"}, True),
        ("POST", "triples/batch", {"triples": [api.triple("a") | {"predicate": "ns:ACL:a"}]}, True),
        ("POST", "query", {"predicate": "ns:secret:a"}, True),
        ("GET", "query/subjects?predicate=ns%3Asecret%3Aa", None, True),
        ("POST", "sparql", {"query": "SELECT * { <ns:secret:a> ?p ?o }"}, True),
        ("POST", "triples", api.triple("a") | {"object": "arn:secret:a"}, False),
        ("POST", "query", {"subject": "a", "object": "arn:secret:a"}, False),
        ("GET", "triples?object=arn:secret:a", None, False),
        ("POST", "memory/remember", api.memory("arn:secret:a"), False),
        ("POST", "events", api.events() | {"events": [api.events(1)["events"][0] | {"fields": {"a": ":acl:"}}]}, False),
    ],
)
def test_only_subjects_and_predicates_are_names(method, target, document, expected):
    request = Request(method, f"/api/v1/{target}", JSON_HEADER, json.dumps(document).encode())
    assert is_protected(lookup(method, request.path), request, DEFAULTS) == expected


def test_an_empty_list_protects_nothing():
    assert not names_any(in_target("/api/v1/triples?subject=ns:secret:db"), ())


@given(st.text("aZ:/ +%é鍵🔑", min_size=1, max_size=6))
def test_a_configured_name_is_found_in_every_usual_encoding(name):
    subject = f"ns:{name}:1"
    assert names_any(in_target(f"/?subject={quote(subject)}"), [name])
    assert names_any(in_target(f"/?subject={quote_plus(subject)}"), [name])
    for ensure_ascii in (False, True):
        assert names_any(in_body(json.dumps({"subject": subject}, ensure_ascii=ensure_ascii).encode()), [name])
