import itertools

import pytest

from tests.chaos.model import Model, Outcome, Wrong, outcome_of

CREATE, DELETE = True, False


class History:
    """Writes to a model, one after another."""

    def __init__(self):
        self.model = Model()
        self.clock = itertools.count()

    def entry(self, *writes):
        entry = self.model.entry("store", "name")
        for creates, status in writes:
            self.finish(self.begin(entry, creates), status)
        return entry

    def begin(self, entry, creates):
        return self.model.begin("write", [entry], creates=creates, at=next(self.clock))

    def finish(self, write, status):
        self.model.end(write, outcome_of(status), str(status), at=next(self.clock))
        return write

    def check(self, copies):
        self.model.check([("store", "name")] * copies, "the check", at=next(self.clock))
        return self.found()

    def found(self):
        return {wrong: self.model.count(wrong) for wrong in Wrong if self.model.count(wrong)}


@pytest.mark.parametrize(
    ("writes", "copies", "found"),
    [
        ([(CREATE, 201)], 1, {}),
        ([(CREATE, 201)], 0, {Wrong.LOST: 1}),
        ([(CREATE, 202)], 0, {Wrong.LOST: 1}),
        ([(CREATE, 201)], 3, {Wrong.DOUBLED: 2}),
        ([(CREATE, 201), (DELETE, 204)], 0, {}),
        ([(CREATE, 201), (DELETE, 202)], 1, {Wrong.RESURRECTED: 1}),
        ([(CREATE, 201), (DELETE, 204), (CREATE, 202)], 0, {Wrong.LOST: 1}),
        ([(CREATE, 503)], 1, {Wrong.UNACCEPTED: 1}),
        ([(CREATE, 201), (DELETE, 503)], 0, {Wrong.LOST: 1}),
        ([(CREATE, 504)], 0, {}),
        ([(CREATE, 504)], 1, {}),
        ([(CREATE, 504)], 2, {Wrong.DOUBLED: 1}),
        ([(CREATE, 201), (DELETE, 504)], 0, {}),
        ([(CREATE, 201), (DELETE, 504)], 1, {}),
        ([(CREATE, 504), (DELETE, 204)], 1, {Wrong.RESURRECTED: 1}),
        ([(DELETE, 504), (CREATE, 201)], 0, {Wrong.LOST: 1}),
    ],
)
def test_a_listing_is_judged_by_what_clients_were_told(writes, copies, found):
    history = History()
    history.entry(*writes)
    assert history.check(copies) == found


@pytest.mark.parametrize(
    ("forgotten", "copies", "found"),
    [
        (False, 2, {}),
        (False, 1, {Wrong.LOST: 1}),
        (False, 3, {Wrong.DOUBLED: 1}),
        (True, 1, {}),
        (True, 0, {Wrong.LOST: 1}),
        (True, 2, {Wrong.RESURRECTED: 1}),
    ],
)
def test_twins_are_counted_one_by_one(forgotten, copies, found):
    history = History()
    history.entry((CREATE, 201))
    history.entry((CREATE, 201), *[(DELETE, 204)] * forgotten)
    assert history.check(copies) == found


@pytest.mark.parametrize("copies", [0, 1])
def test_writes_that_overlap_may_land_in_either_order(copies):
    history = History()
    entry = history.entry()
    for write in [history.begin(entry, CREATE), history.begin(entry, DELETE)]:
        history.finish(write, 202)
    assert history.check(copies) == {}


def test_what_nobody_wrote_is_reported_once_however_often_it_is_listed():
    history = History()
    history.check(1)
    assert history.check(1) == {Wrong.UNACCEPTED: 1}


@pytest.mark.parametrize(
    ("writes", "refused", "found"),
    [
        ([(CREATE, 201)], (CREATE, 500), {}),
        ([(CREATE, 201)], (DELETE, 404), {Wrong.LOST: 1}),
        ([(CREATE, 201), (DELETE, 204)], (DELETE, 404), {}),
        ([(CREATE, 201), (DELETE, 204)], (CREATE, 500), {Wrong.RESURRECTED: 1}),
    ],
)
def test_a_refusal_is_judged_by_what_it_shows(writes, refused, found):
    history = History()
    entry = history.entry(*writes)
    creates, status = refused
    history.model.observe(entry, history.finish(history.begin(entry, creates), status), present=creates)
    assert history.found() == found


def test_a_refusal_is_not_judged_by_a_write_that_was_answered_while_it_waited():
    history = History()
    entry = history.entry()
    create, delete = history.begin(entry, CREATE), history.begin(entry, DELETE)
    history.finish(create, 201)
    history.model.observe(entry, history.finish(delete, 404), present=False)
    assert delete.outcome is Outcome.REFUSED
    assert history.found() == {}


@pytest.mark.parametrize(
    ("told", "is_wrong"), [([True, False], False), ([], True), ([True], True), ([True, False, True, False], True)]
)
def test_the_history_must_tell_each_change_once(told, is_wrong):
    model = Model()
    entry = model.entry("triple", "a")
    for at, creates in ((1, True), (3, False)):
        model.end(model.begin("write", [entry], creates=creates, at=at), Outcome.ACKNOWLEDGED, at=at + 1)
    model.check_history([("triple", "a", each) for each in told], whole_since=0, at=9)
    assert bool(model.findings) == is_wrong
