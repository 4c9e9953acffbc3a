from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from cortex_supervisor.policy.restart import RestartBudget, StartLimit
from cortex_supervisor.settings.models import Health, Restart
from tests.support.clock import FakeClock

DEFAULTS = Restart()


def test_the_first_restart_is_immediate_then_it_backs_off_gives_up_and_begins_again(clock):
    budget = RestartBudget(clock)
    pauses = [budget.crashed(DEFAULTS) for _ in range(5)]
    assert pauses == [(0, False), (1, False), (2, False), (300, True), (0, False)]


def test_time_spent_hanging_is_not_health(clock):
    budget = RestartBudget(clock)
    budget.crashed(DEFAULTS)
    budget.healthy()
    clock.advance(29)
    budget.unwell()
    clock.advance(600)
    assert budget.crashed(DEFAULTS) == (1, False)


def test_the_backoff_stops_growing_at_a_minute_unless_it_began_above_that(clock):
    for backoff_ms, longest in [(1000, 60), (90_000, 90)]:
        budget, endless = RestartBudget(clock), Restart(maxAttempts=5000, backoffMs=backoff_ms)
        assert max(budget.crashed(endless).seconds for _ in range(2000)) == longest


class BudgetAgainstItsSchedule(RuleBasedStateMachine):
    """The model is the list of pauses still to come, and the lengths of this child's spells of health."""

    @initialize(attempts=st.integers(0, 4))
    def make(self, attempts):
        self.clock = FakeClock()
        self.budget, self.limits = RestartBudget(self.clock), Restart(maxAttempts=attempts)
        self.schedule = [(seconds, False) for seconds in (0, 1, 2, 4)[:attempts]] + [(300, True)]
        self.to_come, self.spells = [], [0]

    @rule(seconds=st.sampled_from([1, 15, 29, 30]))
    def run_well(self, seconds):
        self.budget.healthy()
        self.clock.advance(seconds)
        self.spells[-1] += seconds

    @rule(seconds=st.sampled_from([0, 60]))
    def hang(self, seconds):
        self.budget.unwell()
        self.clock.advance(seconds)
        self.spells.append(0)

    @rule(times=st.integers(1, 3))
    def crash(self, times):
        for _ in range(times):
            if max(self.spells) >= 30 or not self.to_come:
                self.to_come = list(self.schedule)
            self.spells = [0]
            assert self.budget.crashed(self.limits) == self.to_come.pop(0)

    @rule()
    def restart_on_request(self):
        self.budget.reset()
        self.to_come, self.spells = [], [0]


TestTheBudgetFollowsItsSchedule = BudgetAgainstItsSchedule.TestCase
TestTheBudgetFollowsItsSchedule.settings = settings(max_examples=40, stateful_step_count=30)


def test_the_limit_of_a_start_doubles_until_one_is_in_time_and_then_follows_the_slowest():
    limit, default, given = StartLimit(), Health().start_timeout_ms / 1000, []
    while (seconds := limit.seconds(default)) < 130:
        given.append(seconds)
        limit.missed(seconds)
    assert [*given, seconds] == [60, 120, 240]
    limit.met(130)
    limit.met(1)
    assert limit.seconds(default) == 260
    limit.missed(260)
    limit.met(1)
    assert limit.seconds(default) == 260
