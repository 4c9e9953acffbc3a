import pytest

from cortex_supervisor.policy.breaker import BreakerState
from cortex_supervisor.policy.liveness import Sign
from cortex_supervisor.policy.verdict import CheckResult, Facts, Phase, judge

DEGRADED = [
    ("cortex_degraded", {"said": Sign.DEGRADED}),
    ("cortex_silent", {"probe_failures": 1}),
    ("cortex_starting", {"phase": Phase.STARTING}),
    ("cortex_backoff", {"phase": Phase.BACKOFF}),
    ("cortex_stopping", {"phase": Phase.STOPPING}),
    ("cortex_updating", {"phase": Phase.UPDATING}),
    ("cortex_absent", {"phase": Phase.ABSENT}),
    ("spare_port", {"spare_port": 19093}),
    ("breaker_open", {"breakers": {"graph": BreakerState.OPEN}}),
    ("check_failing", {"checks": [CheckResult("embeddings", False, False, "refused")]}),
    ("writes_pending", {"pending": 1}),
    ("writes_rejected", {"rejected": 1}),
    ("flush_failing", {"flush_error": "HTTP 500"}),
    ("journal_damaged", {"damaged_journals": ["journal.1"]}),
    ("snapshot_damaged", {"lost_snapshots": ["snapshot.1"]}),
    ("memory_full", {"memory_full": True}),
]
UNHEALTHY = [
    ("cortex_unhealthy", {"said": Sign.UNHEALTHY}),
    ("cortex_failed", {"phase": Phase.FAILED}),
    ("cortex_failed", {"phase": Phase.STARTING, "gave_up": True}),
    ("cortex_absent", {"phase": Phase.ABSENT, "blocked": True}),
    ("journal_full", {"journal_full": True}),
    ("journal_unwritable", {"journal_error": "disk full"}),
    ("check_failing", {"checks": [CheckResult("disk", True, False, "exit 1")]}),
    ("check_pending", {"checks": [CheckResult("disk", True)]}),
]


def test_with_nothing_wrong_it_is_healthy():
    checks = [CheckResult("disk", True, True), CheckResult("not yet run", False)]
    assert judge(Facts(said=Sign.HEALTHY, breakers={"graph": BreakerState.CLOSED}, checks=checks)) == ("healthy", [])


@pytest.mark.parametrize(
    ("expected", "code", "facts"),
    [("degraded", *case) for case in DEGRADED] + [("unhealthy", *case) for case in UNHEALTHY],
)
def test_each_trouble_has_its_verdict_and_its_reason(expected, code, facts):
    status, reasons = judge(Facts(**facts))
    assert (status, [reason.code for reason in reasons]) == (expected, [code])


def test_no_number_of_small_troubles_is_unhealthy_and_none_hides_a_grave_one():
    small = {key: value for _, facts in DEGRADED for key, value in facts.items()}
    assert judge(Facts(**small)).status == "degraded"
    for code, grave in UNHEALTHY:
        status, reasons = judge(Facts(**small | grave))
        assert (status, reasons[0].code) == ("unhealthy", code)


def test_a_reason_names_its_cause():
    facts = Facts(Phase.BACKOFF, "it exited with code 3", checks=[CheckResult("embeddings", False, False, "refused")])
    crash, check = judge(facts).reasons
    assert "it exited with code 3" in crash.message
    assert check.message.startswith("embeddings: refused")
