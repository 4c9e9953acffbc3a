from cortex_supervisor.policy.budget import SMALL, Budget, Share

MIB = 1024**2


def test_an_answer_may_take_half_of_what_is_free_so_smaller_ones_still_fit():
    budget = Budget(128 * MIB)
    assert [Share(budget).take(size * MIB) for size in (40, 40, 40, 24, 13, 1)] == [
        True,
        True,
        False,
        True,
        False,
        True,
    ]
    assert budget.used == 105 * MIB


def test_a_lone_answer_has_any_size_and_a_small_one_always_has_room():
    releases = []
    budget = Budget(MIB, lambda: releases.append(budget.used))
    huge, small = Share(budget), Share(budget)
    assert huge.take(500 * MIB) and budget.is_used_up
    assert small.take(SMALL) and not small.take(SMALL + 1)
    huge.resize(0)
    assert releases == [0]
