"""The table of the lifecycle's states, and what the view says in each."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from cortex_supervisor.policy.verdict import Phase
from cortex_supervisor.settings.current import Current
from cortex_supervisor.settings.models import Settings
from cortex_supervisor.supervise.phases import TRANSITIONS, CortexState, Event, Phases
from cortex_supervisor.upstream.pool import Pool


class Lifecycle(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.phases = Phases(lambda: 0.0)
        self.state = CortexState.STARTING
        self.history = []
        self.pool = None

    @rule(event=st.sampled_from(Event), why=st.sampled_from(["", "it crashed"]))
    def fire(self, event, why):
        pool = SimpleNamespace(closed=asyncio.Event()) if event is Event.SERVE else None
        if event not in TRANSITIONS[self.state]:
            with pytest.raises(RuntimeError, match="internal error"):
                self.phases.fire(event, why, pool)
            return
        self.phases.fire(event, why, pool)
        self.state, self.pool = TRANSITIONS[self.state][event], pool or self.pool
        self.history.append(event)

    @rule()
    def cortex_dies(self):
        if self.pool:
            self.pool.closed.set()

    @invariant()
    def clients_and_replay_get_only_a_live_cortex_and_only_at_their_times(self):
        live = self.pool if self.pool and not self.pool.closed.is_set() else None
        last = self.history[-1] if self.history else None
        assert self.phases.pool is (live if last is Event.SERVE else None)
        assert self.phases.replay_pool is (live if last in (Event.SERVE, Event.DRAIN) else None)
        assert (self.phases.phase is Phase.RUNNING) == (last is Event.SERVE)

    @invariant()
    def there_is_no_way_back_from_an_exit(self):
        assert self.phases.exiting == (Event.EXIT in self.history)
        assert self.phases.exited == (Event.ENDED in self.history)
        assert not (self.phases.exited and self.phases.worth_waiting)

    @invariant()
    def there_is_always_something_to_tell_a_person(self):
        assert self.phases.trouble


TestLifecycle = Lifecycle.TestCase
TestLifecycle.settings = settings(max_examples=60, stateful_step_count=40)


@pytest.mark.parametrize("start", CortexState)
def test_the_daemon_can_exit_from_every_state(start):
    reached = {start}
    for _ in CortexState:
        reached |= {after for state in reached for after in TRANSITIONS[state].values()}
    assert CortexState.EXITED in reached


def test_a_restart_that_a_stop_overtakes_says_why_cortex_did_not_come_back(make_daemon):
    daemon = make_daemon().start()
    daemon.fault({"path": "/api/v1/flush", "gate": "slow", "times": 1})
    with ThreadPoolExecutor() as pool:
        restarting = pool.submit(daemon.control, "POST", "restart")
        daemon.wait_for_state("stopping")
        daemon.control("POST", "stop")
        daemon.open_gate("slow")
        assert restarting.result().json["error"] == "Cortex did not come back: it is stopping."


@pytest.mark.parametrize(("last_start", "expected"), [(2.0, [3, 3, 1, -1]), (4.0, [0, 0, 0, 0])])
def test_waiting_helps_while_the_outage_is_young_and_the_last_start_was_quick(clock, tmp_path, last_start, expected):
    phases, pool = Phases(clock), Pool(Current(Settings(), tmp_path), "127.0.0.1", 1)
    phases.fire(Event.START)
    clock.advance(last_start)
    phases.fire(Event.SERVE, pool=pool)
    clock.advance(100)
    pool.close("it died")
    seen = [phases.patience(3)]
    phases.fire(Event.BACK_OFF)
    for _ in range(3):
        seen.append(phases.patience(3))
        clock.advance(2)
        phases.fire(Event.START)
    assert seen == expected
