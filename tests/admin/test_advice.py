import pytest

from cortex_supervisor.admin.advice import PUT_BACK, advise, service
from cortex_supervisor.cortex.routes import Feature
from cortex_supervisor.policy.breaker import BreakerState
from cortex_supervisor.policy.deletions import Deletion
from cortex_supervisor.policy.liveness import Sign
from cortex_supervisor.policy.recap import recap
from cortex_supervisor.policy.verdict import CheckResult, Facts, Phase, judge

NOW = 7200
ELSEWHERE = {"folder": "/mnt/backups", "lastAt": 1, "error": None, "sharesDisk": False}


def document(owned=True, stopping=False, backup=ELSEWHERE, incidents=(), deletions=(), archive="ready", **given):
    facts = Facts(**given)
    return {
        "reasons": [reason._asdict() for reason in judge(facts).reasons],
        "stopping": stopping,
        "incidents": incidents,
        "lastDay": recap(incidents, [], deletions, NOW),
        "backup": backup,
        "cortex": {"state": facts.phase, "owned": owned},
        "breakers": dict.fromkeys(Feature, BreakerState.CLOSED) | dict(facts.breakers),
        "archive": {"answers": dict.fromkeys(("triples", "memories"), facts.standing), "state": archive, "triples": 5},
        "journal": {"pending": facts.pending},
    }


def incident(kind, message, level="warn"):
    return {"at": 1, "kind": kind, "level": level, "message": message}


@pytest.mark.parametrize(
    ("facts", "cause", "data", "action"),
    [
        ({}, "No", "No", "Nothing"),
        ({"phase": Phase.BACKOFF, "pending": 3}, "Yes, for now", "No", "Wait"),
        ({"phase": Phase.STARTING, "gave_up": True}, "Yes", "No", "Mend Cortex, then restart it"),
        ({"phase": Phase.ABSENT}, "Yes", "No", "Provide a Cortex"),
        ({"phase": Phase.STOPPING, "stopping": True}, "Yes, for now", "No", "Start it again if you need it"),
        ({"said": Sign.UNHEALTHY}, "Yes", "No", "Read Cortex's log"),
        ({"said": Sign.DEGRADED}, "Possibly", "No", "Wait"),
        ({"probe_failures": 1}, "Yes", "No", "Wait"),
        ({"breakers": {"memory": BreakerState.OPEN}}, "In part", "No", "Wait, or read the log"),
        ({"journal_error": "disk full"}, "No, it is the journal", "New writes are refused", "Free disk space"),
        ({"damaged_journals": ["x"]}, "No", "Some may be lost", "Look at the damaged journal"),
        ({"lost_snapshots": ["x"]}, "No", "Some may be lost", "Look at the damaged snapshot"),
        ({"rejected": 1}, "No", "Some writes were rejected", "Decide on the rejected writes"),
        ({"memory_full": True}, "No", "Memories are being evicted", "Make room for memories"),
        ({"memory_nearly_full": True}, "No", "No", "Make room for memories"),
        ({"repairing": True}, "Yes, for now", "No", "Wait"),
        ({"archive_error": "disk full"}, "No", "No", "Free disk space"),
        ({"spare_port": 1, "owned": False}, "Unknown", "Writes are unprotected", "Stop the other Cortex"),
        ({"backup": None}, "No", "If the disk fails", "Nothing"),
        ({"backup": ELSEWHERE | {"sharesDisk": True}}, "No", "Only if this disk fails", "Nothing"),
        ({"backup": ELSEWHERE | {"lastAt": None}}, "No", "There is no backup yet", "Nothing"),
        ({"backup_error": "no room"}, "No", "Backups are not being made", "Mend the backups"),
        ({"backup_overdue": True}, "No", "Backups are not being made", "Mend the backups"),
        ({"archive": "filling"}, "No", "Until it is copied", "Nothing"),
        ({"data_missing": "Gone."}, "Yes", "Yes, it is missing", "Restore the data, or accept its loss"),
        ({"incidents": [incident("repair", "9 put back")]}, "Not now", "No", "Nothing"),
        ({"incidents": [incident("repair", "9 not restorable")]}, "Not now", "Some was lost", "Store it again"),
        ({"incidents": [incident("requests", "1 slow")]}, "Not now", "No", "Nothing"),
        ({"incidents": [incident("recovery", "Recovered.")]}, "Not now", "No", "Nothing"),
        (
            {"deletions": [Deletion("rogue", 1, 1, {"triples": 9}, {"triples": 0})]},
            "No",
            "Much was deleted",
            "Undo it, unless it was meant",
        ),
        ({"owned": False}, "No", "Only if Cortex crashes", "Nothing"),
        (
            {"rejected": 1, "checks": [CheckResult("disk", True, False, "no")]},
            "No",
            "Some writes were rejected",
            "Look at the failing check",
        ),
    ],
)
def test_each_state_answers_the_owners_three_questions(facts, cause, data, action):
    assert [reply.headline for reply in advise(document(**facts), NOW).values()] == [cause, data, action]


@pytest.mark.parametrize(
    ("loss", "later", "is_open"),
    [
        ("No copy.", incident("restore", "restore made 9 changes.", "none"), False),
        ("No copy.", incident("restore", "restore:rogue made 1 change.", "none"), True),
        ("No copy.", incident("restore", "import made 1 change.", "none"), True),
        ("No copy.", incident("loss", "Our own Cortex now has all.", "good"), True),
        (PUT_BACK, incident("loss", "Our own Cortex now has all.", "good"), False),
    ],
)
def test_a_loss_is_told_until_something_mends_that_loss(loss, later, is_open):
    data = advise(document(incidents=[incident("loss", loss, "bad"), later]), NOW)["data"]
    assert data.headline == ("Some may be lost" if is_open else "No")


def test_what_is_harmless_hides_nothing_worse():
    incidents = [incident("recovery", "Recovered.", "good"), incident("requests", "9 failed")]
    cause = advise(document(incidents=incidents), NOW)["cause"]
    assert (cause.level, "failed" in cause.detail) == ("warn", True)
    unseen = document(spare_port=1, owned=False, checks=[CheckResult("disk", True, False, "no")])
    assert advise(unseen, NOW)["cause"].headline == "Unknown"


def test_failing_backups_are_told_with_the_age_and_place_of_the_last_good_one():
    detail = advise(document(backup_error="no room", backup=ELSEWHERE | {"sharesDisk": True}), NOW)["data"].detail
    assert detail.endswith("The last good backup is 119 min old, in /mnt/backups, on the same disk as the data.")


@pytest.mark.parametrize(
    ("facts", "feature", "reads", "writes"),
    [
        ({}, "graph", "live", "live"),
        ({"pending": 1}, "graph", "live, after the queue", "live, after the queue"),
        ({"phase": Phase.BACKOFF}, "memory", "held, then empty", "held, then queued"),
        ({"phase": Phase.STOPPING, "stopping": True}, "events", "held, then empty", "held, then an error"),
        ({"phase": Phase.FAILED}, "p2p", "empty", "skipped"),
        ({"phase": Phase.FAILED}, "other", "an error", "an error"),
        ({"breakers": {"memory": BreakerState.OPEN}}, "memory", "empty", "queued"),
        ({"breakers": {"memory": BreakerState.OPEN}}, "graph", "live", "live"),
        ({"breakers": {"graph": BreakerState.HALF_OPEN}}, "graph", "on trial, or empty", "on trial, or queued"),
        ({"phase": Phase.FAILED, "standing": "archive"}, "memory", "from the archive", "queued"),
        ({"phase": Phase.FAILED, "standing": "stale"}, "graph", "from the archive, stale", "queued"),
        ({"phase": Phase.FAILED, "standing": "archive"}, "p2p", "empty", "skipped"),
        ({"silent": True, "breakers": {"graph": BreakerState.OPEN}}, "memory", "empty", "queued"),
        ({"journal_full": True}, "graph", "live", "refused"),
    ],
)
def test_each_feature_says_what_its_clients_get(facts, feature, reads, writes):
    got = service(document(**facts), Feature(feature), backlog="pending" in facts)
    assert got == {"reads": reads, "writes": writes}
