from cortex_supervisor.policy.flood import BURST, PER_SECOND, FloodGate


def test_a_repeating_entry_is_thinned_and_the_next_one_counts_what_was_left_out(clock):
    gate = FloodGate(clock)
    assert [gate.admit("fault") for _ in range(BURST + 40)] == [0] * BURST + [None] * 40
    assert gate.admit("another") == 0
    for left_out in (40, 1):
        clock.advance(1 / PER_SECOND)
        assert [gate.admit("fault"), gate.admit("fault")] == [left_out, None]


def test_a_long_quiet_earns_one_burst_and_no_more(clock):
    gate = FloodGate(clock)
    gate.admit("fault")
    clock.advance(86_400)
    assert sum(gate.admit("fault") is not None for _ in range(3 * BURST)) == BURST
