import pytest

from cortex_supervisor.policy.alarm import Alarm
from cortex_supervisor.policy.breaker import BreakerState
from cortex_supervisor.policy.liveness import Sign
from cortex_supervisor.policy.verdict import CheckResult, Facts, Phase, judge

WELL = {}
RESTARTING = {"phase": Phase.STARTING}
FAILED = {"phase": Phase.FAILED, "why": "it exited with code 3"}
REJECTED = {"rejected": 1}


@pytest.fixture
def alarm(clock):
    return Alarm(clock)


@pytest.fixture
def live(alarm, clock):
    """Goes through (facts, seconds) in turn, and returns what was told."""

    def live(*stretches):
        notices = []
        for facts, seconds in stretches:
            for _ in range(seconds):
                notices += alarm.observe(judge(Facts(**facts)))
                clock.advance(1)
        return notices

    return live


def kinds(notices):
    return [notice.kind for notice in notices]


def test_unhealthy_is_told_at_once_and_its_end_with_the_figures(alarm, live):
    [notice] = live((FAILED, 1))
    assert (notice.kind, "code 3" in notice.message) == ("unhealthy", True)
    assert live((FAILED, 7200), (RESTARTING, 12)) == []
    alarm.recovered("Recovered after 2 h.", noticed=True)
    assert live((WELL, 600)) == [("healthy", "Everything works again. Recovered after 2 h.")]


def test_a_crash_is_told_only_if_a_client_noticed(alarm, live):
    for noticed, expected in ((False, []), (True, ["recovery"])):
        assert live((RESTARTING, 12)) == []
        alarm.recovered("Recovered after 12 s.", noticed=noticed)
        assert kinds(live((WELL, 600))) == expected


def test_degraded_is_told_once_it_has_lasted_whatever_its_reasons_were(live):
    assert live((RESTARTING, 10), ({"phase": Phase.BACKOFF}, 10), ({"pending": 5}, 9)) == []
    assert kinds(live((RESTARTING, 600), (FAILED, 600), (WELL, 60))) == ["degraded", "unhealthy", "healthy"]


def test_short_troubles_that_are_far_apart_do_not_add_up(live):
    assert live(*[(RESTARTING, 10), (WELL, 120)] * 50) == []


def test_a_critical_check_that_has_yet_to_run_is_no_news(live):
    assert live(({"checks": [CheckResult("disk", True)]}, 5), (WELL, 60)) == []


@pytest.mark.parametrize(("trouble", "kind"), [(FAILED, "unhealthy"), (RESTARTING, "degraded")])
def test_flapping_makes_one_message_and_one_when_it_is_over(live, trouble, kind):
    assert kinds(live(*[(trouble, 2), (WELL, 3)] * 50)) == [kind]
    assert kinds(live((WELL, 3600))) == ["healthy"]


def test_slow_flapping_dies_down_and_the_last_word_is_true(live):
    told = kinds(live(*[(FAILED, 5), (WELL, 60)] * 500))
    assert told == ["unhealthy", "healthy"] * 2 + ["unhealthy"]
    assert kinds(live((WELL, 900))) == ["healthy"]


def test_a_standing_trouble_hides_neither_an_outage_nor_its_end(live):
    assert kinds(live((REJECTED, 60))) == ["degraded"]
    assert kinds(live((REJECTED | RESTARTING, 60))) == ["degraded"]
    [better] = live((REJECTED, 600))
    assert (better.kind, "Better" in better.message, "refused" in better.message) == ("degraded", True, True)
    assert kinds(live((WELL, 60))) == ["healthy"]


def failing(*names):
    return {"checks": [CheckResult(name, False, False, "exit code 1") for name in names]}


@pytest.mark.parametrize(
    ("standing", "then"),
    [
        ({"breakers": {"p2p": BreakerState.HALF_OPEN}, "pending": 1}, {"phase": Phase.ABSENT}),
        ({"said": Sign.DEGRADED}, {"phase": Phase.ABSENT}),
        (failing("disk"), failing("disk", "embeddings")),
    ],
)
def test_a_standing_trouble_does_not_pass_for_a_new_one_of_its_sort(live, standing, then):
    assert kinds(live((standing, 600))) == ["degraded"]
    [notice] = live((standing | then, 600))
    assert notice.message == " ".join(reason.message for reason in judge(Facts(**standing | then)).reasons)


def test_an_outage_that_leaves_a_trouble_behind_ends_in_one_message_with_its_figures(alarm, live):
    live((FAILED, 60))
    alarm.recovered("Recovered after 60 s.", noticed=True)
    assert live((REJECTED, 600)) == [
        ("degraded", "Queued writes that Cortex refused: 1. See `queue list`. Recovered after 60 s.")
    ]


@pytest.mark.parametrize(
    "trouble", [FAILED, {"breakers": {"memory": BreakerState.OPEN}}, {"journal_error": "disk full"}]
)
def test_a_short_relapse_does_not_replace_the_figures_of_what_was_told(alarm, live, trouble):
    live((trouble, 60))
    alarm.recovered("Recovered after 60 s.", noticed=True, harm=(0, 60))
    live((WELL, 2), (RESTARTING, 1))
    alarm.recovered("Recovered after 80 ms. No request was affected.", noticed=False, harm=(0, 0.08))
    assert live((WELL, 600)) == [
        ("healthy", "Everything works again. There were 2 outages; see `status`. The worst: Recovered after 60 s.")
    ]


def test_a_worse_relapse_is_not_hidden_behind_what_was_told(alarm, live):
    live((FAILED, 1))
    alarm.recovered("Slight.", noticed=False, harm=(0, 1))
    live((WELL, 2), (RESTARTING, 20))
    alarm.recovered("Bad.", noticed=True, harm=(400, 20))
    [notice] = live((WELL, 600))
    assert notice.message.endswith("The worst: Bad.")


def test_a_relapse_that_is_told_ends_with_its_own_figures(alarm, live):
    live((RESTARTING, 40))
    alarm.recovered("Recovered after 40 s.", noticed=True)
    assert kinds(live((WELL, 2), (FAILED, 7200))) == ["unhealthy"]
    alarm.recovered("Recovered after 2 h.", noticed=True)
    assert live((WELL, 600)) == [("healthy", "Everything works again. Recovered after 2 h.")]


def test_the_next_daemon_neither_repeats_a_trouble_nor_forgets_its_end(alarm, live, clock):
    live((FAILED, 1))
    successor = Alarm(clock, alarm.told)
    assert successor.observe(judge(Facts(**FAILED))) + successor.observe(judge(Facts())) == []
    clock.advance(10)
    assert kinds(successor.observe(judge(Facts()))) == ["healthy"]


def test_an_event_that_repeats_is_told_less_and_less_often_and_none_goes_uncounted(alarm, live):
    notices = []
    for number in range(100):
        alarm.event("repair", f"<{number}>")
        notices += live((WELL, 10))
    notices += live((WELL, 3600))
    assert [notice.message for notice in notices] == [
        "<0>",
        "<4> <5> <6> 3 more like this came before.",
        "<28> <29> <30> 21 more like this came before.",
        "<97> <98> <99> 66 more like this came before.",
    ]


def test_a_failed_backup_is_one_message_and_not_also_a_lasting_degraded(alarm, live):
    alarm.event("backup", "A scheduled backup failed.")
    assert kinds(live(({"backup_error": "disk full"}, 600), (WELL, 60))) == ["backup", "healthy"]


@pytest.mark.parametrize(
    ("trouble", "meanwhile", "unknown"),
    [
        (failing("disk"), WELL, ["check_failing disk"]),
        ({"backup_error": "disk full"}, WELL, ["backup_failing"]),
        (FAILED, RESTARTING, []),
        ({"memory_full": True}, RESTARTING, []),
    ],
)
def test_the_next_daemon_takes_no_trouble_for_ended_before_it_has_looked(
    alarm, live, clock, trouble, meanwhile, unknown
):
    assert len(live((trouble, 60))) == 1
    successor, notices = Alarm(clock, alarm.told), []
    for facts, not_looked_for in ((meanwhile, unknown), (trouble, []), (WELL, [])):
        for _ in range(25 if facts is RESTARTING and trouble is not FAILED else 100):
            notices += successor.observe(judge(Facts(**facts)), not_looked_for)
            clock.advance(1)
    assert kinds(notices) == ["healthy"]
