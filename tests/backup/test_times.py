from datetime import datetime, time, timedelta, timezone

import click
import pytest

from cortex_supervisor.cli.archive import TIME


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


@pytest.mark.parametrize("text", ["10", "1400", "25:00", "14:60", "2:30pm", "14:"])
def test_what_only_looks_like_one_is_refused(text):
    with pytest.raises(click.BadParameter, match="expected a time such as 14:30"):
        TIME(text)
