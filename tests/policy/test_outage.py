from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cortex_supervisor.policy.outage import NO_DAEMON, SETTLE_SECONDS, Outage, Outages, Toll
from tests.support.clock import FakeClock


@pytest.fixture
def outages(clock):
    return Outages(clock)


@pytest.fixture
def end(outages, clock):
    """Service resumes, and the requests that had waited finish with this toll."""

    def end(slowest=0.0, **counts):
        assert outages.observe(Toll(), None) is None
        clock.advance(SETTLE_SECONDS)
        return outages.observe(Toll(Counter(counts), slowest), None)

    return end


def test_an_outage_counts_what_happened_in_it_and_just_before_it_was_known(outages, clock, end):
    outages.observe(Toll(Counter(failed=1)), None)
    clock.advance(4)
    outages.note("Cortex went down")
    clock.advance(12)
    counts = Counter(held=3, archive=1200, empty=2, queued=5, resent=1, delivered=5, refused=2)
    assert outages.observe(Toll(counts, 0.25), "Cortex was starting") is None
    assert end().message == (
        "Recovered after 12 s: resent 1 write and delivered 5 writes from the queue, of which Cortex refused 2. "
        "Cause: Cortex went down. Requests meanwhile: 3 held, 1,200 answered from the archive, 2 answered empty, "
        "5 queued, 1 failed; the slowest took 250 ms."
    )

    outages.note("Cortex went down")
    clock.advance(0.08)
    assert end().message == "Recovered after 80 ms. Cause: Cortex went down. No request was affected."


def test_a_request_that_finishes_just_after_an_outage_belongs_to_it(outages, clock, end):
    outages.note("Cortex answered nothing")
    clock.advance(4)
    outage = end(slowest=3.97, slow=1)
    assert outage.message.endswith("Requests meanwhile: 1 slow; the slowest took 4.0 s.")
    assert (outage.figures["seconds"], outage.figures["slowestSeconds"], outage.is_bad) == (4, 3.97, True)


@pytest.mark.parametrize(
    ("cost", "is_recorded"), [({}, False), ({"held": 9}, False), ({"empty": 1}, True), ({"slow": 1}, True)]
)
def test_a_planned_restart_is_recorded_only_if_it_cost_something(outages, end, cost, is_recorded):
    outages.observe(Toll(), "Cortex was being restarted")
    outages.observe(Toll(), "Cortex was starting")
    outage = end(**cost)
    assert (outage and outage.cause) == ("Cortex was being restarted" if is_recorded else None)


def test_a_trouble_that_is_learnt_of_afterwards_keeps_its_own_times(outages, clock):
    began = clock()
    clock.advance(2.5)
    outages.note("Cortex answered nothing", began, began + 1.8, fault=False)
    assert outages.observe(Toll(Counter(slow=1), 1.8), None).figures["seconds"] == 1.8


def test_such_a_trouble_does_not_end_an_outage_that_lasts(outages, clock, end):
    outages.note("there was no Cortex")
    outages.note("the daemon was frozen", clock(), clock())
    clock.advance(9)
    outage = end()
    assert (outage.figures["seconds"], outage.cause) == (9, "there was no Cortex; then the daemon was frozen")


def test_time_with_no_daemon_never_says_that_no_request_was_affected(outages, clock, end):
    outages.note("the daemon was stopped", clock() - 29.5).toll.add(Toll(Counter({NO_DAEMON: 29_000})))
    assert end().message == (
        "Recovered after 30 s. Cause: the daemon was stopped. "
        "For 29 s there was no daemon, so requests failed or waited, and are not counted."
    )


def test_of_many_causes_the_first_and_the_last_stay(outages, end):
    for number in range(100):
        outages.note(str(number))
    assert end().causes == ["0", "1", "2", "3", "99"]


@given(st.lists(st.tuples(st.floats(0, 7), st.integers(0, 3), st.sampled_from(["well", "fault", "restart", "spell"]))))
def test_each_affected_request_goes_on_record_once_and_each_outage_has_a_cause(steps):
    clock = FakeClock()
    outages, recorded = Outages(clock), 0
    for seconds, slow, state in [*steps, *[(6, 0, "well")] * 3]:
        clock.advance(seconds)
        if state in ("fault", "spell"):
            outages.note(state, clock() - 1, clock() if state == "spell" else None, fault=state == "fault")
        match outages.observe(Toll(Counter(slow=slow)), state if state in ("fault", "restart") else None):
            case Outage() as outage:
                assert outage.cause and outage.figures["seconds"] >= 0
                recorded += outage.figures["slow"]
            case Toll() as stray:
                recorded += stray.counts["slow"]
    assert recorded == sum(slow for _, slow, _ in steps)
