import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cortex_supervisor.policy.allowance import Allowance
from tests.support.clock import FakeClock


def take_all(allowance):
    return sum(allowance.book(0) is not None for _ in range(200))


def test_a_burst_leaves_five_requests_for_probes_however_long_the_lane_has_rested(clock):
    allowance = Allowance(clock)
    assert take_all(allowance) == 95
    clock.advance(3600)
    assert take_all(allowance) == 95


def test_waiting_requests_are_spaced_in_order_and_a_refusal_books_nothing(clock):
    allowance = Allowance(clock)
    take_all(allowance)
    assert [allowance.book(2) for _ in range(3)] == pytest.approx([0.6, 1.2, 1.8])
    assert allowance.book(2) is None
    assert allowance.book(3) == pytest.approx(2.4)


def test_probes_count_against_the_allowance(clock):
    allowance = Allowance(clock)
    for _ in range(10):
        allowance.spend()
    assert take_all(allowance) == 85


def test_cortexs_count_lowers_ours_and_never_raises_it(clock):
    allowance = Allowance(clock)
    allowance.observe(20)
    allowance.observe(99)
    assert take_all(allowance) == 15


@settings(max_examples=30)
@given(st.lists(st.tuples(st.floats(0, 70), st.integers(1, 120), st.floats(0, 5)), max_size=10))
def test_booked_requests_never_eat_into_the_reserve_of_cortexs_bucket(bursts):
    clock = FakeClock()
    allowance, sent_at = Allowance(clock), []
    for pause, count, patience in bursts:
        clock.advance(pause)
        waits = [wait for _ in range(count) if (wait := allowance.book(patience)) is not None]
        assert all(wait <= patience for wait in waits)
        sent_at += [clock() + wait for wait in waits]
    tokens, before = 100, 0
    for moment in sorted(sent_at):
        tokens, before = min(100, tokens + (moment - before) * 100 / 60) - 1, moment
        assert tokens > 4.999
