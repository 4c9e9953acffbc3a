from collections import Counter

import pytest

from cortex_supervisor.policy.outage import Outages


@pytest.fixture
def outages(clock):
    outages = Outages(clock)
    assert outages.observe(Counter(), serving=True) is None
    return outages


def test_an_outage_counts_what_happened_in_it_and_just_before_it_was_known(outages, clock):
    for totals in (Counter(failed=7), Counter(failed=7), Counter(failed=8)):
        clock.advance(4)
        outages.observe(totals, serving=True)
    outages.note_fault()
    clock.advance(12)
    totals = Counter(failed=8, held=3, archive=1200, empty=2, queued=5, resent=1, delivered=5, refused=2)
    assert outages.observe(totals, serving=False) is None
    assert outages.observe(totals, serving=True).message == (
        "Recovered after 12 s: resent 1 write and delivered 5 writes from the queue, of which Cortex refused 2. "
        "Requests meanwhile: 3 held, 1,200 answered from the archive, 2 answered empty, 5 queued, 1 failed."
    )

    outages.note_fault()
    clock.advance(0.08)
    assert outages.observe(totals, serving=True).message == "Recovered after 80 ms. No request was affected."


@pytest.mark.parametrize(("cost", "is_recorded"), [({}, False), ({"held": 9}, False), ({"empty": 1}, True)])
def test_a_planned_restart_is_recorded_only_if_it_cost_something(outages, cost, is_recorded):
    outages.observe(Counter(), serving=False)
    assert bool(outages.observe(Counter(cost), serving=True)) == is_recorded


def test_an_outage_goes_on_under_the_next_daemon(outages, clock):
    outages.note_fault()
    clock.advance(20)
    so_far = outages.so_far(Counter(queued=2))
    successor = Outages(clock)
    successor.resume(so_far.seconds, so_far.counts)
    clock.advance(5)
    outage = successor.observe(Counter(queued=1), serving=True)
    assert (outage.figures["seconds"], outage.figures["queued"]) == (25, 3)
    assert "found no daemon are not counted" in outage.message
