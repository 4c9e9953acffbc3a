import json
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cortex_supervisor.cortex.messages import Request
from cortex_supervisor.cortex.protected import names_any
from cortex_supervisor.settings.models import Supervisor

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


def test_an_empty_list_protects_nothing():
    assert not names_any(in_target("/api/v1/triples?subject=ns:secret:db"), ())


@given(st.text("aZ:/ +%é鍵🔑", min_size=1, max_size=6))
def test_a_configured_name_is_found_in_every_usual_encoding(name):
    subject = f"ns:{name}:1"
    assert names_any(in_target(f"/?subject={quote(subject)}"), [name])
    assert names_any(in_target(f"/?subject={quote_plus(subject)}"), [name])
    for ensure_ascii in (False, True):
        assert names_any(in_body(json.dumps({"subject": subject}, ensure_ascii=ensure_ascii).encode()), [name])
