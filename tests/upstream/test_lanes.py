import sys

import pytest

from cortex_supervisor.upstream.lanes import Lanes

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has more than one loopback address")


def use_up(lanes, count):
    taken = [lanes.next() for _ in range(count)]
    for lane in taken:
        lanes.allowance(lane).observe(0)
    return taken


def test_lanes_are_added_only_while_those_there_are_have_not_rested():
    lanes = Lanes(9, grows=True)
    assert len({lanes.next() for _ in range(100)}) == 6 and lanes.count == 9
    use_up(lanes, 6)
    added = {lane for _ in range(50) for lane in use_up(lanes, 1)}
    assert (len(added), lanes.count) == (50, 59)
    assert not added & {None, *(lanes.of_remote(f"client {number}") for number in range(20))}


@pytest.mark.parametrize(("count", "in_turn"), [(1, 1), (2, 2), (9, 6)])
def test_a_number_that_was_set_is_kept(count, in_turn):
    lanes = Lanes(count)
    assert (len({lane for _ in range(50) for lane in use_up(lanes, 1)}), lanes.count) == (in_turn, count)
