import pytest

from cortex_supervisor.admin.advice import advise, service
from cortex_supervisor.cortex.routes import Feature
from cortex_supervisor.policy.breaker import BreakerState
from cortex_supervisor.policy.liveness import Sign
from cortex_supervisor.policy.verdict import CheckResult, Facts, Phase, judge


def document(owned=True, stopping=False, **given):
    facts = Facts(**given)
    return {
        "reasons": [reason._asdict() for reason in judge(facts).reasons],
        "stopping": stopping,
        "incidents": [],
        "cortex": {"state": facts.phase, "owned": owned},
        "breakers": dict.fromkeys(Feature, BreakerState.CLOSED) | dict(facts.breakers),
        "archive": {"answers": dict.fromkeys(("triples", "memories"), facts.standing)},
        "journal": {"pending": facts.pending},
    }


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
        ({"spare_port": 1, "owned": False}, "No", "Writes are unprotected", "Stop the other Cortex"),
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
    assert [reply.headline for reply in advise(document(**facts), 0).values()] == [cause, data, action]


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
