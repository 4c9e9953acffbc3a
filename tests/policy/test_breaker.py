import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from cortex_supervisor.policy.breaker import Breaker, BreakerState
from tests.support.clock import FakeClock


def attempt(breaker, *outcomes):
    for success in outcomes:
        permit = breaker.admit()
        assert permit is not None
        breaker.report(permit, success)


def half_open(clock, **options):
    breaker = Breaker(clock, **options)
    attempt(breaker, *[False] * 5)
    clock.advance(30)
    assert breaker.state is BreakerState.HALF_OPEN
    return breaker


@pytest.mark.parametrize(("options", "threshold"), [({}, 5), ({"threshold": 3}, 3)])
def test_it_opens_on_the_failure_that_reaches_the_threshold(clock, options, threshold):
    changes = []
    breaker = Breaker(clock, on_change=changes.append, **options)
    assert (breaker.state, breaker.failures) == (BreakerState.CLOSED, 0)
    attempt(breaker, *[False] * (threshold - 1))
    assert (breaker.state, changes) == (BreakerState.CLOSED, [])
    attempt(breaker, False)
    assert (breaker.state, breaker.admit(), changes) == (BreakerState.OPEN, None, [BreakerState.OPEN])


def test_a_success_clears_earlier_failures_and_announces_nothing(clock):
    changes = []
    breaker = Breaker(clock, on_change=changes.append)
    attempt(breaker, *[False] * 4, True, *[False] * 4)
    assert (breaker.state, breaker.failures, changes) == (BreakerState.CLOSED, 4, [])


@pytest.mark.parametrize(("options", "seconds"), [({}, 30), ({"reset_seconds": 0.25}, 0.25)])
def test_it_is_half_open_once_the_reset_time_has_passed(clock, options, seconds):
    breaker = Breaker(clock, **options)
    attempt(breaker, *[False] * 5)
    clock.advance(seconds - 0.125)
    assert (breaker.admit(), breaker.seconds_until_trial) == (None, 0.125)
    clock.advance(0.125)
    assert breaker.admit() is not None
    assert (breaker.state, breaker.seconds_until_trial) == (BreakerState.HALF_OPEN, 0)


@pytest.mark.parametrize(("options", "needed"), [({}, 2), ({"successes_to_close": 1}, 1)])
def test_enough_successes_close_it_and_each_change_is_announced_once(clock, options, needed):
    changes = []
    breaker = half_open(clock, on_change=changes.append, **options)
    attempt(breaker, *[True] * (needed - 1))
    assert breaker.state is BreakerState.HALF_OPEN
    attempt(breaker, True)
    assert (breaker.state, breaker.failures) == (BreakerState.CLOSED, 0)
    attempt(breaker, True)
    assert changes == [BreakerState.OPEN, BreakerState.HALF_OPEN, BreakerState.CLOSED]


def test_a_failed_trial_reopens_it_and_every_success_is_needed_again(clock):
    breaker = half_open(clock, successes_to_close=3)
    attempt(breaker, True, True, False)
    assert (breaker.state, breaker.seconds_until_trial) == (BreakerState.OPEN, 30)
    clock.advance(30)
    attempt(breaker, True, True)
    assert breaker.state is BreakerState.HALF_OPEN
    attempt(breaker, True)
    assert breaker.state is BreakerState.CLOSED


def test_two_of_fifty_callers_pass_and_a_trial_that_says_nothing_frees_its_place(clock):
    breaker = half_open(clock)
    permits = [permit for _ in range(50) if (permit := breaker.admit()) is not None]
    assert len(permits) == 2
    breaker.report(permits[0], None)
    assert breaker.admit() is not None
    assert (breaker.admit(), breaker.state) == (None, BreakerState.HALF_OPEN)


@pytest.mark.parametrize("outcome", [True, False])
def test_a_result_from_before_the_trip_changes_nothing(clock, outcome):
    breaker = Breaker(clock)
    early = breaker.admit()
    attempt(breaker, *[False] * 5)
    clock.advance(30)
    attempt(breaker, True)
    breaker.report(early, outcome)
    assert breaker.state is BreakerState.HALF_OPEN


def test_a_reset_closes_it_and_zeroes_the_count(clock):
    breaker = Breaker(clock)
    attempt(breaker, *[False] * 5)
    breaker.reset()
    assert (breaker.state, breaker.failures) == (BreakerState.CLOSED, 0)


class BreakerAgainstItsHistory(RuleBasedStateMachine):
    """The model keeps the results since the last change of state, and the attempts admitted since then."""

    @initialize(threshold=st.integers(1, 3))
    def make(self, threshold):
        self.clock, self.threshold = FakeClock(), threshold
        self.breaker = Breaker(self.clock, threshold=threshold)
        self.under_way = []
        self.expect(BreakerState.CLOSED)

    def expect(self, state):
        self.state, self.since, self.results, self.current = state, self.clock(), [], set()

    @rule()
    def admit(self):
        permit = self.breaker.admit()
        allowed = self.state is BreakerState.CLOSED or (self.state is BreakerState.HALF_OPEN and len(self.current) < 2)
        assert (permit is not None) == allowed
        if allowed:
            self.current.add(name := object())
            self.under_way.append((name, permit))

    @precondition(lambda self: self.under_way)
    @rule(which=st.integers(0, 5), success=st.sampled_from([False, True, None]))
    def finish(self, which, success):
        name, permit = self.under_way.pop(which % len(self.under_way))
        self.breaker.report(permit, success)
        if name not in self.current:
            return
        self.current.remove(name)
        self.results += [] if success is None else [success]
        failures_to_open = 1 if self.state is BreakerState.HALF_OPEN else self.threshold
        if self.results[-failures_to_open:] == [False] * failures_to_open:
            self.expect(BreakerState.OPEN)
        elif self.state is BreakerState.HALF_OPEN and self.results == [True, True]:
            self.expect(BreakerState.CLOSED)

    @precondition(lambda self: self.state is not BreakerState.CLOSED)
    @rule(seconds=st.sampled_from([1, 29, 30]))
    def wait(self, seconds):
        self.clock.advance(seconds)
        if self.state is BreakerState.OPEN and self.clock() - self.since >= 30:
            self.expect(BreakerState.HALF_OPEN)

    @precondition(lambda self: len(self.under_way) > 1)
    @rule()
    def reset(self):
        self.breaker.reset()
        self.expect(BreakerState.CLOSED)

    @invariant()
    def agrees(self):
        assert self.breaker.state is self.state


TestTheBreakerFollowsItsHistory = BreakerAgainstItsHistory.TestCase
TestTheBreakerFollowsItsHistory.settings = settings(max_examples=50, stateful_step_count=50)
