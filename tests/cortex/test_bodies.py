import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cortex_supervisor.cortex.bodies import (
    InvalidBody,
    parse_batch,
    parse_events,
    parse_json,
    parse_triple,
    snapshot_hazard,
)
from tests.contract import samples
from tests.contract.samples import JSON, OK, TRIPLE, our_status, triple

any_json = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


def test_each_sample_body_gets_the_status_that_cortex_gives():
    assert [(path, body) for path, body, status in samples.BODIES if our_status(path, body) != status] == []


def test_each_content_type_gets_the_status_that_cortex_gives():
    assert {kind: our_status(TRIPLE, triple(b"1"), kind) for kind in samples.CONTENT_TYPES} == samples.CONTENT_TYPES


@pytest.mark.parametrize(
    ("literal", "value"),
    [
        (b"-0", -0.0),
        (b"1e2", 100.0),
        (b"9223372036854775807", 2**63 - 1),
        (b"9223372036854775808", 2.0**63),
        (b"-9223372036854775808", -(2**63)),
        (b"-9223372036854775809", -(2.0**63)),
        (b"1.7976931348623155e308", 1.7976931348623157e308),
    ],
)
def test_a_number_has_the_type_and_value_that_cortex_reads(literal, value):
    assert repr(parse_triple(JSON, triple(literal)).object) == repr(value)


def test_a_refusal_names_the_place_and_the_fault():
    with pytest.raises(InvalidBody) as caught:
        parse_batch(JSON, b'{"triples":[["s","p",1],{"subject":7}]}')
    assert caught.value.message == "triples[1].subject must be a string, not a number"


def test_events_count_one_triple_for_each_value():
    body = samples.event(b'"session":"","parent_event":null,"duration_ms":0,"fields":{"a":"1","a":"2","b":"3"}')
    assert parse_events(JSON, body) == {"stored": 1, "triples_created": 7}


def test_a_hazard_names_its_field():
    for field, body in samples.HAZARDS:
        assert snapshot_hazard(JSON, body).startswith(f"{field} ")


def test_a_harmless_or_refused_memory_is_no_hazard():
    refused = samples.memory(more=b'"importance":1e39,"tags":1')
    assert {snapshot_hazard(JSON, body) for body in [*samples.HARMLESS, refused]} == {None}


@settings(derandomize=True, max_examples=40, deadline=None)
@given(any_json, st.sampled_from([None, 1]))
def test_json_reads_as_python_reads_it(value, indent):
    assert parse_json(JSON, json.dumps(value, indent=indent).encode()) == value


def test_a_memory_that_is_too_deep_to_check_counts_as_a_hazard():
    body = samples.memory(more=b'"importance":1e39,"ignored":%s' % samples.nested(5000))
    assert "too deeply" in snapshot_hazard(JSON, body)


def test_every_truncated_body_is_refused_as_bad_syntax():
    whole = samples.event(b'"duration_ms":10,"fields":{"\\u00e9":"\xc3\xa9"},"other":[-1.5e3,true,{"a":null}]')
    assert our_status(samples.EVENTS, whole) is OK
    assert {our_status(samples.EVENTS, whole[:length]) for length in range(len(whole))} == {400}
