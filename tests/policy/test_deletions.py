import pytest

from cortex_supervisor.policy.deletions import Deletes, large_deletions


@pytest.mark.parametrize(
    ("gone", "left", "is_told"),
    [(1, 0, False), (2, 0, True), (5, 20, False), (10, 90, True), (10, 91, False), (1000, 10**6, True)],
)
def test_only_a_large_share_of_a_store_or_very_many_are_told(gone, left, is_told):
    assert bool(large_deletions([Deletes(7, 0, "rogue", "triples", gone)], {"triples": left})) == is_told


def test_an_undo_begins_with_the_run_and_not_with_a_stray_delete_hours_before():
    deletes = [
        Deletes(change, at, "rogue", "triples", n) for change, at, n in [(3, 0, 1), (80, 9000, 2), (82, 9060, 98)]
    ]
    [found] = large_deletions(deletes, {"triples": 0})
    assert (found.first_change, found.at, found.gone) == (80, 9060, {"triples": 100})


def test_deletes_that_are_spread_over_hours_and_clients_add_up():
    deletes = [Deletes(hour, hour * 3600, name, "memories", 1) for hour in range(6) for name in ("one", "other")]
    found = large_deletions(deletes, {"memories": 50})
    assert [(each.client, each.gone["memories"]) for each in found] == [("one", 6), ("other", 6)]
