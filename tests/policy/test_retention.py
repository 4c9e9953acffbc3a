import math

import pytest

from cortex_supervisor.policy.retention import Kept, surplus


@pytest.mark.parametrize(
    ("entries", "keep", "room", "left"),
    [
        ([10, 11, 12, 13], 2, math.inf, [12, 13]),
        ([10, 11, 12, 13], 7, 250, [12, 13]),
        ([10, 11], 7, 1, [11]),
        ([100, 0, 0, 1], 1, 1, [100, 1]),
        ([1000, 500, 400, 0, 0], 1, math.inf, [1000, 400, 0]),
    ],
)
def test_the_newest_stay_and_so_do_the_full_ones_before_an_emptying(entries, keep, room, left):
    backups = [Kept(str(place), count, 100) for place, count in enumerate(entries)]
    gone = surplus(backups, keep, room)
    assert [each.entries for each in backups if each.name not in gone] == left
