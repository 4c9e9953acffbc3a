import pytest

from cortex_supervisor.policy.capacity import Capacity


@pytest.mark.parametrize(
    ("entries", "size", "nearly_full", "full"),
    [(79, 7_999, False, False), (80, 0, True, False), (1, 8_000, True, False), (100, 0, False, True)],
)
def test_either_limit_gives_a_warning_well_before_it(entries, size, nearly_full, full):
    capacity = Capacity(max_entries=100, max_bytes=10_000)
    capacity.observe(entries, size)
    assert (capacity.nearly_full, capacity.full) == (nearly_full, full)


@pytest.mark.parametrize(("entries", "size"), [(99, 0), (1, 9_600)])
def test_an_eviction_is_suspected_only_once_a_limit_may_have_been_passed(entries, size):
    capacity, suspected = Capacity(max_entries=100, max_bytes=10_000), []
    capacity.observe(entries, size)
    for _ in range(2):
        capacity.add(body_bytes=50)
        suspected.append(capacity.may_have_evicted)
    capacity.observe(100, 10_000)
    assert [*suspected, capacity.may_have_evicted] == [False, True, False]
