"""How the history is grouped into runs."""

import itertools

import pytest

from cortex_supervisor.admin.memory.runs import PAUSE_SECONDS, Run, Runs


def grouped(script, starts=None, now=1e9):
    """Each word is a client's letter with + for a store and - for a delete, or else a pause."""
    runs, at, numbers = Runs(starts or {}), 0.0, itertools.count(1)
    for word in script.split():
        at += PAUSE_SECONDS + 1 if word == "..." else 0
        for sign in word[1:].strip("."):
            number = next(numbers)
            runs.take(Run(word[0], number, number, at, at, sign == "+", sign == "-"))
    return runs.newest_first(now)


@pytest.mark.parametrize(
    ("script", "lines"),
    [
        ("a+ b+ a+ b- a+", ["a+3-0", "b+1-1"]),
        ("a++ ... a+", ["a+1-0", "a+2-0"]),
        ("a+-+-+--+", ["a+4-4"]),
        ("a+++----", ["a+3-4"]),
        ("a+++--- b+ a---", ["a+0-6", "b+1-0", "a+3-0"]),
        ("a+-----+", ["a+1-0", "a+0-5", "a+1-0"]),
        ("a+--- ... a---", ["a+0-3", "a+1-3"]),
    ],
)
def test_a_run_ends_at_a_pause_and_around_a_sweep_of_deletes(script, lines):
    assert [f"{run.client}+{run.stored:d}-{run.deleted:d}" for run in grouped(script)] == lines


def test_each_change_is_in_exactly_one_run():
    for signs in itertools.product("+-", repeat=12):
        runs = grouped("a" + "".join(signs))[::-1]
        assert [number for run in runs for number in range(run.first, run.last + 1)] == list(range(1, 13))
        assert all(run.deleted == signs[run.first - 1 : run.last].count("-") for run in runs)


def test_each_undo_is_a_run_of_its_own():
    assert [(run.first, run.last) for run in grouped("a+++ b++", {"a": [3]})] == [(4, 5), (3, 3), (1, 2)]


def test_runs_that_go_on_keep_their_places_above_those_that_have_ended():
    for script in ("c+ ... a+ b+", "c+ ... a+ b+ a+"):
        assert [run.client for run in grouped(script, now=PAUSE_SECONDS + 2)] == ["b", "a", "c"]
