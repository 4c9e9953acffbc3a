import pytest

from cortex_supervisor.policy.retry import Retries


@pytest.mark.parametrize(("luck", "expected"), [(0, [0.3, 0.6]), (0.5, [0.345, 0.69]), (1, [0.39, 0.78])])
def test_two_retries_double_from_300_ms_with_up_to_30_percent_jitter(luck, expected):
    retries = Retries(2, 0.3, repeatable=True)
    *pauses, last = (retries.after_failure(sent=True, random=lambda: luck) for _ in range(3))
    assert (pauses, last) == (pytest.approx(expected), None)


def test_a_harmful_request_is_sent_again_only_while_it_has_never_arrived():
    retries = Retries(5, 0.3, repeatable=False)
    assert (retries.after_failure(sent=False, random=lambda: 0), retries.may_have_arrived) == (0.3, False)
    assert (retries.after_failure(sent=True, random=lambda: 0), retries.may_have_arrived) == (None, True)


def test_any_number_of_retries_gives_a_finite_pause():
    assert Retries(10_000, 0.3, repeatable=True, failures=5000).after_failure(sent=True, random=lambda: 0) == 3600


def test_a_death_uses_up_no_retry():
    retries = Retries(1, 0.3, repeatable=True)
    assert retries.after_death(sent=True, can_be_settled=False)
    assert retries.after_failure(sent=False, random=lambda: 0) == 0.3
    assert retries.may_have_arrived


def test_only_a_request_that_was_in_flight_at_three_deaths_is_suspect():
    retries = Retries(2, 0.3, repeatable=True)
    sent = [False, False, False, True, True, True]
    assert [retries.after_death(sent=each, can_be_settled=False) for each in sent] == [True] * 5 + [False]
    assert retries.suspect


@pytest.mark.parametrize(
    ("sent", "settled", "goes_on"), [(False, False, True), (True, True, True), (True, False, False)]
)
def test_a_harmful_request_outlives_a_death_only_if_it_cannot_land_twice(sent, settled, goes_on):
    assert Retries(2, 0.3, repeatable=False).after_death(sent=sent, can_be_settled=settled) is goes_on
