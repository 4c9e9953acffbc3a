import pytest

from cortex_supervisor.policy.silence import TICK, Silence


def wait(silence, seconds, scan_cost=0.0):
    for _ in range(round(seconds / TICK)):
        silence.tick(scan_cost)


def test_only_an_unanswered_probe_shows_silence_and_any_answer_ends_it(clock):
    silence = Silence(clock)
    assert not silence.wants_probe
    wait(silence, 60)
    assert silence.wants_probe and not silence.is_suspected

    silence.probed()
    wait(silence, 1)
    assert silence.is_suspected and not silence.is_certain
    silence.probed()
    wait(silence, 1.1)
    assert silence.is_certain

    silence.heard()
    assert not (silence.is_suspected or silence.is_certain or silence.wants_probe)


def test_a_probe_may_wait_behind_scans_of_a_large_graph(clock):
    silence = Silence(clock)
    silence.probed()
    wait(silence, 3.9, scan_cost=1)
    assert not silence.is_certain
    wait(silence, 0.2, scan_cost=1)
    assert silence.is_certain


def test_probes_keep_their_distance_where_the_allowance_is_scarce(clock):
    silence = Silence(clock, between_probes=5)
    silence.probed()
    silence.heard()
    wait(silence, 0.2)
    clock.advance(4.9)
    assert not silence.wants_probe
    clock.advance(0.2)
    assert silence.wants_probe


def test_a_spell_too_short_to_be_certain_is_remembered_after_it_ends(clock):
    silence, began = Silence(clock), clock()
    silence.probed()
    for _ in range(round(1.8 / TICK)):
        clock.advance(TICK)
        silence.tick(0.0)
    silence.heard()
    wait(silence, 5)  # With no probe unanswered, one slow request is no silence.
    assert silence.spell == pytest.approx((began, began + 1.8))
