import json

import pytest

from cortex_supervisor.incidents import KEPT, Incidents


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
