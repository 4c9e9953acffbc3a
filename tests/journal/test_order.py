"""Which writes may be in flight together, against the rule said pair by pair."""

import json

from hypothesis import given
from hypothesis import strategies as st

from cortex_supervisor.cortex.messages import JSON_HEADER, Request
from cortex_supervisor.cortex.routes import lookup
from cortex_supervisor.journal.order import Claims, in_flight
from cortex_supervisor.journal.write import Write
from tests.support import api
from tests.support.outage import BATCH, path_of

REQUESTS = {
    "create": lambda names: ("POST", api.TRIPLES, api.triple(names)),
    "batch": lambda names: ("POST", BATCH, {"triples": [api.triple(name) for name in names]}),
    "events": lambda names: ("POST", api.EVENTS, api.events("e")),
    "delete": lambda names: ("DELETE", path_of(names), None),
    "barrier": lambda names: ("POST", "/api/v1/dag/prune", {}),
}
writes = st.tuples(st.sampled_from(["create", "delete"]), st.sampled_from("abc")) | st.sampled_from(
    [("batch", "ab"), ("events", "abc"), ("barrier", "")]
)


def write_of(seq, kind, names):
    method, path, document = REQUESTS[kind](names)
    return Write(seq, lookup(method, path), Request(method, path, JSON_HEADER, json.dumps(document).encode()))


def clash(one, other):
    kinds = {one[0], other[0]}
    return "barrier" in kinds or ("delete" in kinds and bool(set(one[1]) & set(other[1])))


@given(st.lists(writes | st.integers(0, 5), max_size=25))
def test_a_write_waits_exactly_for_the_earlier_ones_that_clash_with_it(steps):
    claims, present = Claims(), {}
    for seq, step in enumerate(steps):
        if isinstance(step, tuple):
            present[seq] = step
            claims.add(write_of(seq, *step))
        elif present:
            claims.remove(gone := list(present)[step % len(present)])
            del present[gone]
        for each, what in present.items():
            others = [other for other in present if other != each and clash(what, present[other])]
            assert claims.block(write_of(each, *what)) == bool(others)
            assert claims.block(write_of(each, *what), only_earlier=True) == any(other < each for other in others)


def test_each_write_is_read_once_however_many_wait():
    read = []
    claims = Claims(lambda write: read.append(write.seq) or in_flight(write))
    deletes = [write_of(seq, "delete", str(seq)) for seq in range(1000)]
    for write in deletes:
        claims.add(write)
    assert not any(claims.block(write, only_earlier=True) for write in deletes)
    assert read == list(range(1000))
