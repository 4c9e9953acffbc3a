import json
from urllib.parse import parse_qsl

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cortex_supervisor import dialect
from cortex_supervisor.cortex import bodies
from cortex_supervisor.cortex.bodies import InvalidBody
from cortex_supervisor.cortex.messages import JSON_HEADER, Answer, Request
from cortex_supervisor.cortex.routes import API, lookup
from cortex_supervisor.dialect.scope import Scope

TRAPS = ["<", ">", '"', "\\", '"subject":"<a>"', '"node":', '"pattern":', '"matches":', "é", "\n"]
texts = st.lists(st.sampled_from(TRAPS), max_size=5).map("".join)
values = texts | st.integers() | st.booleans() | st.builds(lambda name: {"node": name}, texts)
triples = st.fixed_dictionaries({"subject": texts, "predicate": texts, "object": values})
TRACE = {"subject": "ns:event:a:event:1", "type": "call", "agentId": "ann", "timestamp": "t", "fields": {}}


def for_mayros(method, target, document, status=200, setting="mayros"):
    request = Request(method, f"{API}/{target}")
    answer = Answer(status, body=document) if isinstance(document, bytes) else Answer.of(status, document)
    return dialect.for_mayros(Scope(setting), lookup(method, request.path), request, answer)


def for_cortex(method, target, document=None):
    request = Request(method, f"{API}/{target}", JSON_HEADER, json.dumps(document).encode())
    [translated] = dialect.for_cortex(Scope("mayros"), lookup(method, request.path), request)
    return translated


def bracketed(triple, nodes=True):
    value = triple["object"]
    shown = {"node": f"<{value['node']}>"} if nodes and isinstance(value, dict) else value
    return {"subject": f"<{triple['subject']}>", "predicate": f"<{triple['predicate']}>", "object": shown}


@given(st.lists(triples, min_size=1, max_size=3))
def test_names_come_back_as_they_were_stored_and_text_is_untouched(stored):
    shown, first = [bracketed(each) for each in stored], stored[0]
    assert for_mayros("POST", "triples", shown[0]).json() == first
    assert for_mayros("GET", "triples", {"triples": shown}).json() == {"triples": stored}
    matches = for_mayros("POST", "query", {"matches": shown, "total": 1, "pattern": shown[0]}).json()
    assert matches == {"matches": stored, "total": 1, "pattern": shown[0]}
    batch = {"inserted": [bracketed(each, nodes=False) for each in stored]}
    assert for_mayros("POST", "triples/batch", batch).json() == {"inserted": stored}
    names = for_mayros("GET", "query/subjects", {"subjects": [each["subject"] for each in shown]}).json()
    assert names == {"subjects": [each["subject"] for each in stored]}


@given(st.lists(st.tuples(triples, st.booleans()), min_size=1, max_size=4))
def test_by_default_only_triples_with_one_of_mayross_subjects_lose_their_brackets(rows):
    stored = [each | {"subject": "mayros:" * is_theirs + each["subject"]} for each, is_theirs in rows]
    expected = [each if is_theirs else bracketed(each) for each, (_, is_theirs) in zip(stored, rows, strict=True)]
    listed = for_mayros("GET", "triples", {"triples": list(map(bracketed, stored))}, setting="auto")
    assert listed.json() == {"triples": expected}


def test_numbers_memories_and_errors_keep_every_byte():
    numbers = b'{"subject":"<a>","object":1.10e+300}'
    assert for_mayros("POST", "triples", numbers).body == b'{"subject":"a","object":1.10e+300}'
    assert for_mayros("POST", "triples", numbers, status=400).body == numbers
    assert for_mayros("POST", "memory/recall", b'[{"data":%b}]' % numbers).body == b'[{"data":%b}]' % numbers


def test_a_trace_becomes_an_event_that_cortex_takes():
    trace = TRACE | {"session": "s", "parentEvent": "0", "durationMs": 1.6, "fields": {"n": [1], "cut": "a\ud83d"}}
    request = for_cortex("POST", "events", {"events": [trace]})
    event = {"id": "a:event:1", "event_type": "call", "agent_id": "ann", "timestamp": "t", "session": "s"}
    event |= {"parent_event": "0", "duration_ms": 2, "fields": {"n": "[1]", "cut": "a?"}}
    assert bodies.read(bodies.EVENTS, request.content_type, request.body) == {"namespace": "ns", "events": [event]}


@pytest.mark.parametrize("duration", [-1, -1.5, 0.4])
def test_a_clock_that_stepped_back_does_not_cost_the_batch(duration):
    request = for_cortex("POST", "events", {"events": [TRACE | {"durationMs": duration}]})
    assert json.loads(request.body)["events"][0]["duration_ms"] == 0


@pytest.mark.parametrize("body", [{"namespace": "ns", "events": [{"id": "1"}]}, [], {"events": 1}])
def test_a_body_in_another_shape_is_left_for_cortex_to_judge(body):
    assert for_cortex("POST", "events", body).body == json.dumps(body).encode()


@pytest.mark.parametrize(
    ("second", "cause"),
    [({"subject": "ns:1"}, r"events\[1\].subject"), (7, r"events\[1\]")],
)
def test_traces_that_have_no_shape_in_cortex_are_refused_by_name(second, cause):
    with pytest.raises(InvalidBody, match=cause):
        for_cortex("POST", "events", {"events": [TRACE, second]})


def test_traces_are_listed_in_mayross_shape_and_by_its_filters():
    def query(target):
        return dict(parse_qsl(for_cortex("GET", target).target.partition("?")[2]))

    asked = {"namespace": "mayros", "agent": "a b", "type": "call", "limit": "5"}
    assert query("events?agentId=a%20b&types=call&limit=5") == asked
    assert int(query("events?types=call,reply&limit=1")["limit"]) > 10**9

    blank = {"agent_id": "ann", "timestamp": "t", "parent_event": None, "duration_ms": 0, "fields": {"a": "<b>"}}
    rows = [("1", "other", "s"), ("2", "call", None), ("3", "reply", "s"), ("4", "call", "s")]
    events = [{"id": name, "event_type": kind, "session": session} | blank for name, kind, session in rows]
    expected = {"subject": "mayros:event:3", "id": "3", "type": "reply", "session": "s", "agentId": "ann"}
    expected |= {"timestamp": "t", "durationMs": 0, "fields": {"a": "<b>"}}
    listed = for_mayros("GET", "events?types=call,reply&session=s&limit=1", {"events": events, "total": 4})
    assert listed.json() == {"events": [expected], "total": 1}
    assert for_mayros("GET", "events", {"events": [], "total": 0}).json() == {"events": [], "total": 0}
