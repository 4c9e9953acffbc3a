"""Our reading of bodies and our triple ids, judged by the real Cortex."""

import json
import math
import random
import struct

import pytest

from cortex_supervisor.cortex import bodies
from cortex_supervisor.cortex.bodies import parse_batch, parse_events, parse_triple
from cortex_supervisor.cortex.events import as_triples
from tests.contract.samples import BATCH, BODIES, CONTENT_TYPES, EVENTS, JSON, OK, RAW, TRIPLE, our_status, triple

PIECES = [bytes([byte]) for byte in b'[]{},:"\\-+.eE019 \n\x00\xff'] + [
    *(b"null", b"true", b'""', b"1e999", b"\\ud800", b"\\u00e9", b"[]", b"{}", b'"x":1,', b'"id":"1",', "٣".encode())
]


def send(http, path, body, content_type=JSON):
    return http.post(path, body=body, headers={"Content-Type": content_type})


def refusal(answer):
    return OK if answer.status < 300 or b"Graph error: duplicate" in answer.body else answer.status


def is_json(body):
    try:
        json.loads(body.decode(errors="replace"), parse_constant=int)
    except ValueError:
        return False
    return True


def mutated(body, rng):
    for _ in range(rng.choice([1, 1, 2])):
        start = rng.randrange(len(body) + 1)
        body = body[:start] + rng.choice([b"", *PIECES]) + body[start + rng.choice([0, 0, 1, 1, 3, 999]) :]
    return body


def number_literals(rng):
    yield from ["0", "-0", "-0.0", "0e0", "1E+2", "125", "126", "-126", "32768", "1e-324", "4.9e-324", "1e-700"]
    yield from (f"{sign}{2**bits + step}" for sign in ("", "-") for bits in (31, 63, 64) for step in (-1, 0, 1))
    yield from ["18446744073709551616.5", "1844674407370955161.65", f"0.{'0' * 400}1e400", f"1{'0' * 400}e-400"]
    for _ in range(1000):
        (any_float,) = struct.unpack("d", rng.randbytes(8))
        yield repr(any_float if math.isfinite(any_float) else 0.5)
        yield repr(rng.random())
        yield str(rng.randrange(-(10 ** rng.randint(1, 30)), 10**19))
        whole, fraction = rng.getrandbits(rng.randint(1, 80)), rng.getrandbits(rng.randint(1, 90))
        yield f"{whole}.{fraction}e{rng.randint(-340, 280)}"


def test_each_sample_body_gets_its_status(api):
    assert [(path, body[:80], refusal(send(api, path, body))) for path, body, _ in BODIES] == [
        (path, body[:80], status) for path, body, status in BODIES
    ]


def test_each_content_type_gets_its_status(api):
    assert {kind: refusal(send(api, TRIPLE, triple(b"1"), kind)) for kind in CONTENT_TYPES} == CONTENT_TYPES


def test_damaged_bodies_get_the_status_that_we_predict(judge):
    rng = random.Random(1)
    # What only serde would make sense of is left to Cortex to refuse.
    seeds = [(path, body) for path, body, _ in BODIES if len(body) < 400 and RAW not in body and b'["t",' not in body]
    seen = set()
    for path, body in rng.choices(seeds, k=1000):
        body = mutated(body, rng)
        seen.add(status := refusal(send(judge, path, body)))
        # Cortex names whichever fault comes first. We name bad syntax wherever it stands.
        assert our_status(path, body) == (status if status is OK or is_json(body) else 400), (path, body)
    assert seen == {OK, 400, 422}


def test_thousands_of_numbers_get_the_ids_and_values_that_we_predict(judge):
    literals = list(number_literals(random.Random(2)))
    body = b'{"triples":[%s]}' % b",".join(triple(literal.encode()) for literal in literals)
    ours, theirs = parse_batch(JSON, body), send(judge, BATCH, body).json["inserted"]

    for literal, our, their in zip(literals, ours, theirs, strict=True):
        assert (our.id(), repr(our.object)) == (their["id"], repr(their["object"])), literal
    unlike_python = sum(our.object != json.loads(literal) for literal, our in zip(literals, ours, strict=True))
    assert unlike_python > 100


@pytest.mark.parametrize(
    "value", ["é😀", "x" * 250, "x" * 251, "x" * 65536, {"node": "<n>"}, True, -7, 1.0], ids=lambda v: str(v)[:8]
)
def test_we_echo_a_triple_as_a_create_and_a_batch_do(judge, name, value):
    row = {"subject": name + "é" * 120, "predicate": "p q", "object": value}
    ours = parse_triple(JSON, json.dumps(row).encode())

    created = judge.post(TRIPLE, row).json
    (batched,) = judge.post(BATCH, {"triples": [row]}).json["inserted"]

    assert json.dumps(created) == json.dumps(ours.echo(created["created_at"]))
    assert json.dumps(batched) == json.dumps(ours.echo(batched["created_at"], in_batch=True))


def test_we_know_which_triples_an_event_becomes(api, name):
    event = {"id": "1", "event_type": "t", "agent_id": "a", "timestamp": "2026", "session": "s", "parent_event": "0"}
    body = json.dumps({"namespace": name, "events": [event | {"duration_ms": 5, "fields": {"k": "v"}}]}).encode()
    assert send(api, EVENTS, body).status == 201
    stored = api.get(f"/api/v1/triples?subject={name}:event:1").json["triples"]
    assert {each["id"] for each in stored} == {each.id() for each in as_triples(bodies.read(bodies.EVENTS, JSON, body))}


def test_we_count_events_as_cortex_does(api):
    accepted = [body for path, body, status in BODIES if path == EVENTS and status is OK]
    assert [parse_events(JSON, body) for body in accepted] == [send(api, EVENTS, b).json for b in accepted]
