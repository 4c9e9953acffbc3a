import pytest

from cortex_supervisor.policy.timetable import LONGEST_GRACE, RETRY_SECONDS, SETTLE_SECONDS, Timetable
from tests.support.clock import FakeClock

DAY = 86_400


@pytest.fixture
def wall():
    return FakeClock()


@pytest.fixture
def timetable(wall, clock):
    return Timetable(wall, clock, last=wall())


def test_the_first_is_due_once_writes_have_settled_and_the_next_an_interval_later(wall, clock):
    timetable = Timetable(wall, clock)
    assert timetable.seconds_to_wait(DAY) == SETTLE_SECONDS
    clock.advance(SETTLE_SECONDS)
    assert timetable.seconds_to_wait(DAY) == 0
    timetable.last = wall()
    wall.advance(100)
    assert timetable.seconds_to_wait(DAY) == DAY - 100


def test_after_a_sleep_one_is_due_but_it_is_late_only_after_time_awake(timetable, wall, clock):
    wall.advance(3 * DAY)
    assert (timetable.seconds_to_wait(DAY), timetable.is_overdue(DAY)) == (0, False)
    clock.advance(LONGEST_GRACE + SETTLE_SECONDS + 1)
    assert timetable.is_overdue(DAY)
    timetable.rest()
    assert not timetable.is_overdue(DAY)


def test_one_that_is_outgrown_is_followed_early(timetable, clock):
    assert timetable.seconds_to_wait(DAY, is_outgrown=True) == SETTLE_SECONDS
    clock.advance(SETTLE_SECONDS)
    assert timetable.seconds_to_wait(DAY, is_outgrown=True) == 0


def test_a_failure_is_tried_again_soon(timetable, wall, clock):
    wall.advance(DAY)
    timetable.failed()
    assert timetable.seconds_to_wait(DAY) == RETRY_SECONDS
    clock.advance(RETRY_SECONDS)
    assert timetable.seconds_to_wait(DAY) == 0


def test_a_clock_that_is_set_back_does_not_put_the_next_off(timetable, wall):
    timetable.last = wall() + 365 * DAY
    assert timetable.seconds_to_wait(DAY) == 0
