from cortex_supervisor.policy.delivery import Record, worth_a_batch
from tests.support.clock import FakeClock


def fail(record, times, sent=True, apart=5, first_pause=0.5):
    for _ in range(times):
        record.clock.advance(apart)
        record.failed("HTTP 500", sent=sent, first_pause=first_pause)
    return record


def test_a_write_is_never_rejected_while_nothing_else_succeeds():
    assert fail(Record(FakeClock()), 1000).verdict is None


def test_a_write_may_be_overtaken_after_three_failures():
    assert [fail(Record(FakeClock()), times).may_be_overtaken for times in (2, 3)] == [False, True]


def test_a_write_is_rejected_once_it_has_arrived_and_failed_five_times_while_its_like_succeed():
    record = fail(Record(FakeClock()), 3)
    record.saw_its_like_succeed()
    fail(record, 20, sent=False)
    fail(record, 4)
    record.saw_its_like_succeed()
    assert record.verdict is None
    assert "HTTP 500" in fail(record, 1).verdict


def test_the_failure_of_its_like_lifts_the_suspicion():
    record = Record(FakeClock())
    record.saw_its_like_succeed()
    fail(record, 4).saw_its_like_fail()
    assert fail(record, 20).verdict is None


def test_a_write_in_flight_at_three_deaths_is_rejected():
    assert Record(FakeClock(), deaths=2).verdict is None
    assert "died 3 times" in Record(FakeClock(), deaths=3).verdict


def test_pauses_double_up_to_five_seconds_and_are_never_zero():
    assert [fail(Record(FakeClock()), times).pause for times in (1, 2, 3, 4, 5, 2000)] == [0.5, 1, 2, 4, 5, 5]
    assert fail(Record(FakeClock()), 1, first_pause=0).pause > 0


def test_a_suspect_write_starts_its_backoff_again_because_others_wait_for_its_verdict():
    record = fail(Record(FakeClock()), 10)
    record.saw_its_like_succeed()
    assert [fail(record, 1).pause for _ in range(2)] == [0.5, 1]


def test_no_number_of_failures_rejects_a_write_within_ten_seconds():
    record = Record(FakeClock())
    record.saw_its_like_succeed()
    assert fail(record, 1000, apart=0.009).verdict is None
    assert fail(record, 1, apart=1.1).verdict


def test_creates_go_as_a_batch_on_one_lane_or_when_that_is_quicker():
    assert [worth_a_batch(count, one_lane=True, scan_cost=1) for count in (1, 2)] == [False, True]
    assert [worth_a_batch(count, one_lane=False, scan_cost=0) for count in (63, 64)] == [False, True]
    assert [worth_a_batch(count, one_lane=False, scan_cost=0.1) for count in (100, 1000)] == [False, True]
