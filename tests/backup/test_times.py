import re
from datetime import datetime, time, timedelta, timezone
from time import tzset

import click
import pytest

from cortex_supervisor.backup import moments
from cortex_supervisor.cli.archive import TIME, local_time
from cortex_supervisor.policy.ageing import aged


@pytest.mark.parametrize(
    ("text", "clock"),
    [
        ("14:00", time(14)),
        ("9:05", time(9, 5)),
        ("23:59:59.5", time(23, 59, 59, 500_000)),
        ("00:30+14:00", time(0, 30, tzinfo=timezone(timedelta(hours=14)))),
        ("23:30-12:00", time(23, 30, tzinfo=timezone(timedelta(hours=-12)))),
    ],
)
def test_a_clock_time_is_of_today(text, clock):
    before = datetime.now(clock.tzinfo).date()
    read = datetime.fromtimestamp(TIME(text), clock.tzinfo)
    assert read.timetz() == clock
    assert before <= read.date() <= datetime.now(clock.tzinfo).date()


@pytest.mark.parametrize("text", ["10", "1400", "25:00", "14:60", "2:30pm", "14:", "9999-12-31T23:59:59-23:00"])
def test_what_only_looks_like_one_is_refused(text):
    with pytest.raises(click.BadParameter, match="expected a time such as 14:30"):
        TIME(text)


@pytest.fixture
def berlin(monkeypatch):
    monkeypatch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
    tzset()
    yield
    monkeypatch.undo()
    tzset()


def test_every_time_that_history_prints_names_its_own_moment(berlin):
    night = datetime.fromisoformat("2026-10-24T23:00Z").timestamp()
    for at in (night + 1200 * step for step in range(12)):
        assert TIME.convert(local_time(at), None, None) == at


@pytest.mark.parametrize(
    ("text", "both"),
    [
        ("2026-10-25T02:30", "2026-10-25T02:30:00+02:00 or 2026-10-25T02:30:00+01:00"),
        ("2026-03-29T02:30", "2026-03-29T01:30:00+01:00 or 2026-03-29T03:30:00+02:00"),
    ],
)
def test_a_time_that_could_mean_two_moments_is_refused_naming_both(berlin, text, both):
    with pytest.raises(click.BadParameter, match=re.escape(both)):
        TIME.convert(text, None, None)


@pytest.mark.parametrize(
    ("times", "at", "before", "other", "doubtful"),
    [
        ([10, 20, 30], 15, 2, None, None),
        ([10, 20, 30], 5, 1, None, None),
        ([10, 20, 30], 30, 4, None, None),
        ([10, 7200, 7201, 20], 15, 4, None, 2),  # The clock ran ahead, and was corrected.
        ([10, 7200, 7201], 15, 4, None, 2),
        ([10, 50, 60, 40, 70], 55, 5, 3, 3),  # It showed 55 between the second and third too.
        ([10, 50, 60, 40, 70], 65, 5, None, None),
    ],
)
def test_a_time_finds_the_latest_change_that_fits(times, at, before, other, doubtful):
    found = moments.find(at, reversed(list(enumerate(times, 1))), now=100)
    assert (found.cut.number, found.other, found.doubtful) == (before, other, doubtful)


def test_history_ages_only_by_running_time():
    day, marks = 86_400, []
    for hour, number in enumerate([5, 5, 9]):
        up_to, marks = aged(marks, (3600 * hour, number), 30 * day)
        assert up_to == -1
    assert aged(marks, (30 * day + 3600, 12), 30 * day) == (5, [(0, 5), (7200, 9), (30 * day + 3600, 12)])
    assert aged(marks, (31 * day, 9), 30 * day) == (9, [(7200, 9)])
