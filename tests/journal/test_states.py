"""The table of a write's states, against a plain model."""

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from cortex_supervisor.journal.states import IN_QUEUE, TRANSITIONS, UNACKNOWLEDGED, Ledger, WriteEvent, WriteState

SEQS = range(8)


class Writes(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.ledger = Ledger()
        self.model = dict.fromkeys(SEQS, WriteState.GONE)
        self.promised = set()

    @rule(data=st.data())
    def something_possible_happens(self, data):
        possible = sorted({event for state in self.model.values() for event in TRANSITIONS[state]})
        event = data.draw(st.sampled_from(possible))
        able = [seq for seq in SEQS if event in TRANSITIONS[self.model[seq]]]
        seqs = data.draw(st.lists(st.sampled_from(able), min_size=1, unique=True))
        self.ledger.apply(event, seqs)
        for seq in seqs:
            self.model[seq] = TRANSITIONS[self.model[seq]][event]
        if event in (WriteEvent.QUEUE, WriteEvent.DELIVER):
            self.promised.update(seqs)
        elif event in (WriteEvent.SAVE, WriteEvent.DROP):
            self.promised.difference_update(seqs)

    @rule(event=st.sampled_from(WriteEvent), seqs=st.sets(st.sampled_from(SEQS), min_size=1))
    def something_impossible_changes_nothing(self, event, seqs):
        if not all(self.ledger.allows(event, seq) for seq in seqs):
            with pytest.raises(RuntimeError, match="internal error"):
                self.ledger.apply(event, seqs)

    @rule(seq=st.sampled_from(SEQS))
    def a_queued_write_has_trouble(self, seq):
        if self.model[seq] in IN_QUEUE:
            self.ledger.troubles[seq] = object()

    @invariant()
    def each_write_has_one_state(self):
        assert {seq: self.ledger[seq] for seq in SEQS} == self.model
        assert list(self.ledger.queue) == [seq for seq in SEQS if self.model[seq] in IN_QUEUE]
        for state in set(WriteState) - {WriteState.GONE}:
            members = [seq for seq in SEQS if self.model[seq] is state]
            assert self.ledger.count(state) == len(members)
            assert state is WriteState.QUEUED or self.ledger.having(state) == members

    @invariant()
    def an_acknowledged_write_keeps_its_row_until_it_is_saved_or_dropped(self):
        assert not [seq for seq in self.promised if self.ledger[seq] in (WriteState.GONE, *UNACKNOWLEDGED)]

    @invariant()
    def troubles_end_with_the_wait(self):
        assert self.ledger.troubles.keys() <= set(self.ledger.queue)


TestWrites = Writes.TestCase
TestWrites.settings = settings(max_examples=40, stateful_step_count=40)


def test_nothing_is_sent_or_acknowledged_before_it_is_on_disk():
    assert TRANSITIONS[WriteState.ARRIVED].keys() == {WriteEvent.STORE, WriteEvent.DROP}


def test_a_page_leaves_a_long_queue_in_one_splice():
    class Counting(type(Ledger().queue)):
        splices = 0

        def __setitem__(self, *arguments):
            self.splices += 1
            super().__setitem__(*arguments)

    ledger = Ledger()
    ledger.apply(WriteEvent.SUBMIT, range(20_000))
    ledger._queue = Counting("q", ledger.queue)
    ledger.apply(WriteEvent.DELIVER, range(4000))
    assert (ledger.queue.splices, ledger.queue[0], len(ledger.queue)) == (1, 4000, 16_000)
