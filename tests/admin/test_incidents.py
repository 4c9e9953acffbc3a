import json
import time
from collections import Counter

import pytest

from cortex_supervisor.incidents import KEPT, Incidents
from cortex_supervisor.policy.outage import Toll
from cortex_supervisor.policy.recap import recap


@pytest.fixture
def path(tmp_path):
    return tmp_path / "incidents.json"


def test_what_0_1_0_stored_opens_whole_with_marks_that_match(path):
    written = [
        ("crash", "Cortex is down: it was killed by SIGKILL; restarting now.", "bad"),
        ("recovery", "Recovered: resent 1 write.", "good"),
        ("recovery", "Recovered: delivered 2 writes from the queue, of which Cortex refused 2.", "warn"),
        ("update", "Updated Cortex from 0.9.0 to 0.9.1.", "good"),
        ("update", "An interrupted update was undone: the binary and data are as before it.", "warn"),
        ("restart", "Cortex is being restarted on request.", "none"),
        *[("check", "The check disk fails: exit code 1.", "warn"), ("check", "The check disk passes again.", "good")]
        * 22,
    ]
    stored = [{"at": 1.5 + at, "kind": kind, "message": message} for at, (kind, message, _) in enumerate(written)]
    path.write_text(json.dumps({"version": 1, "incidents": stored}))
    Incidents(path).record("queue", "Dropped 1 write on request.")
    expected = [each | {"level": level} for each, (*_, level) in zip(stored, written, strict=True)]
    assert Incidents(path).recent[:-1] == expected


def test_a_flapping_check_is_two_entries(path):
    incidents = Incidents(path)
    incidents.record("crash", "Down.", bad=True)
    for _ in range(26):
        incidents.record("check", "It fails.", bad=True)
        incidents.record("check", "It passes.")
    kept = [(each["message"], each["level"], each.get("count")) for each in Incidents(path).recent]
    assert kept == [("Down.", "bad", None), ("It fails.", "warn", 26), ("It passes.", "good", 26)]


@pytest.mark.parametrize("frequent", ["check", "crash"])
def test_no_frequent_kind_pushes_out_a_rare_one(path, frequent):
    incidents = Incidents(path)
    incidents.record("repair", "Put back.", bad=True)
    for number in range(2 * KEPT):
        incidents.record(frequent, f"Number {number}.", bad=True)
    first, *rest = (each["message"] for each in incidents.recent)
    assert (first, len(rest), rest[-1]) == ("Put back.", KEPT - 1, f"Number {2 * KEPT - 1}.")


def test_a_crash_keeps_its_panic_and_not_its_stack_frames(path):
    panic = ["thread 'main' panicked at src/main.rs:7:5:", "the graph is poisoned"]
    frames = ["stack backtrace:", *["   4: tokio::runtime::park", "             at ./src/park.rs:284:63"] * 12]
    Incidents(path).record("crash", "Down.", bad=True, output=[*["before"] * 5, *panic, *frames, *["after"] * 15])
    assert Incidents(path).recent[0]["output"] == [*panic, *["after"] * 10]


def last_day(path):
    incidents = Incidents(path)
    return recap(incidents.recent, incidents.dropped, [], time.time())


def test_the_days_count_and_its_worst_outage_survive_a_flood_of_slight_ones(path):
    incidents = Incidents(path)
    incidents.record("recovery", "The bad one.", bad=True, figures={"seconds": 600, "failed": 9})
    for _ in range(3 * KEPT):
        incidents.record("recovery", "A slight one.", figures={"seconds": 0.5})
    day = last_day(path)
    assert (day["outages"], day["outageSeconds"], len(incidents.recent)) == (3 * KEPT + 1, 600 + 1.5 * KEPT, KEPT)
    assert day["notes"][0]["message"].endswith("The bad one.")


def test_slow_requests_outside_outages_add_up_in_few_entries(path):
    for seconds in (1.5, 7.0, *[1.1] * 20):
        Incidents(path).add_requests(Toll(Counter(slow=2), seconds))
    assert len(Incidents(path).recent) <= 2  # The hour may turn meanwhile.
    assert last_day(path)["notes"][0]["message"].endswith("44 slow; the slowest took 7.0 s.")


def test_a_record_that_a_power_cut_emptied_does_not_pass_for_a_quiet_day(path):
    path.touch()
    assert "earlier ones are not known" in last_day(path)["notes"][0]["message"]
