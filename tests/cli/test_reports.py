import json
import os
import time

import pytest

from cortex_supervisor import __version__

NASTY = "a\x1b]0;title\x07\r\n\x9b2J\u202e\ud800z"


def test_status_is_aligned_with_the_most_important_first(invoke, scripted):
    scripted.status.update(
        status="degraded",
        reasons=[{"message": "embeddings: connection refused."}, {"message": "Writes wait."}],
        breakers={"graph": "closed", "memory": "open"},
        outage={"since": time.time() - 210, "cause": "memory requests kept failing"},
        lastDay={"notes": [{"message": "One outage."}]},
        checks=[{"name": "embeddings", "critical": False, "passing": False, "error": "connection refused"}],
        incidents=[{"at": time.time() - 630, "message": "Older."}, {"at": time.time() - 210, "message": "Newer."}],
    )
    scripted.status["journal"].update(pending=1200, rejected=1, oldestSeconds=12.3)
    scripted.status["archive"] = {"state": "ready", "triples": 3000, "memories": 2, "proofs": 1, "bytes": 2**21}
    assert invoke("status").stdout.splitlines() == [
        "status     degraded",
        "           embeddings: connection refused.",
        "           Writes wait.",
        "outage     for 3 min so far: memory requests kept failing",
        "last day   One outage.",
        "cortex     running, version 0.9.1, PID 4107, up 3 min, 42.0 MiB, 1 restart",
        "writes     1,200 waiting (the oldest for 12 s), 1 rejected",
        "archive    ready, 3,000 triples, 2 memories, 1 proof, 2.0 MiB",
        "backup     none are scheduled",
        "breakers   memory open",
        "checks     embeddings: failing",
        f"daemon     {scripted.url}, version {__version__}, PID {os.getpid()}, up 2 h",
        "incidents  3 min ago   Newer.",
        "           10 min ago  Older.",
    ]
    assert json.loads(invoke("status", "--json").stdout) == scripted.status


def test_status_has_colour_only_on_a_terminal_that_wants_it(invoke, scripted):
    assert "\x1b[32mhealthy" in invoke("status", color=True).stdout
    assert "\x1b" not in invoke("status").stdout
    assert "\x1b" not in invoke("status", color=True, env={"NO_COLOR": "1"}).stdout


@pytest.mark.parametrize("command", ["status", "logs", "queue list", "healthcheck"])
@pytest.mark.parametrize("options", [[], ["--json"]])
def test_control_characters_never_reach_the_terminal(invoke, scripted, command, options):
    scripted.status.update(reasons=[{"message": NASTY}], incidents=[{"at": 0, "message": NASTY}])
    scripted.status["cortex"].update(state="failed", version=NASTY, lastExit={"description": NASTY, "output": [NASTY]})
    entry = {"n": 1, "level": "info"} | dict.fromkeys(["timestamp", "event", "line", "exception", NASTY], NASTY)
    scripted.answers["/_supervisor/logs"] = (200, {"entries": [entry]})
    write = {"id": 1, "state": "rejected", "acceptedAt": 0} | dict.fromkeys(
        ["method", "target", "body", "error"], NASTY
    )
    scripted.answers["/_supervisor/queue"] = (200, {"pending": 0, "rejected": 1, "writes": [write]})
    text = invoke(*command.split(), *options, color=True, env={"NO_COLOR": "1"}).stdout
    assert "]0;title" in text
    assert text.replace("\n", "").isprintable()


def test_with_no_daemon_logs_shows_the_end_of_the_file(invoke, default_layout):
    entry = {"timestamp": "2026-01-02T03:04:05Z", "level": "warning", "event": "cortex", "pid": 7}
    entry["line"] = "2026-01-02T03:04:05.123456Z  WARN hello"
    default_layout.log.write_bytes(b"too old\n" + json.dumps(entry).encode() + b"\nnot JSON \xff\n")
    result = invoke("logs", "-n", 2)
    first, second = result.stdout.splitlines()
    assert first.endswith(":05 warning cortex: WARN hello pid=7")
    assert second == "not JSON \ufffd"
    assert "No daemon is running" in result.stderr
    assert json.loads(invoke("logs", "-n", 2, "--json").stdout.splitlines()[0]) == entry


@pytest.mark.parametrize(
    ("arguments", "route", "selection"),
    [
        ("retry", "retry", {"all": "rejected"}),
        ("retry 4 3 4", "retry", {"ids": [3, 4]}),
        ("drop 3 4", "drop", {"ids": [3, 4]}),
        ("drop --rejected", "drop", {"all": "rejected"}),
        ("drop --pending", "drop", {"all": "pending"}),
    ],
)
def test_queue_changes_what_was_named(invoke, scripted, arguments, route, selection):
    scripted.answers[f"/_supervisor/queue/{route}"] = (200, {"count": 2})
    result = invoke("queue", *arguments.split())
    assert result.exit_code == 0
    assert "2 writes" in result.stdout
    assert scripted.requests[-1] == (f"/_supervisor/queue/{route}", "Bearer the-token", selection)


def test_only_a_rejected_write_is_listed_as_refused(invoke, scripted):
    write = {"id": 1, "acceptedAt": 0, "method": "POST", "target": "/", "body": "{}"}
    writes = [write | {"state": "rejected", "error": "HTTP 405"}, write | {"state": "pending", "error": "HTTP 500"}]
    scripted.answers["/_supervisor/queue"] = (200, {"pending": 1, "rejected": 1, "writes": writes})
    lines = [line.strip() for line in invoke("queue", "list").stdout.splitlines()]
    assert (lines[2], lines[4]) == ("refused: HTTP 405", "last try: HTTP 500")


def test_listing_the_queue_makes_no_data_folder(invoke, own_home):
    result = invoke("queue", "list")
    assert (result.exit_code, result.stdout) == (0, "0 waiting, 0 rejected.\n")
    assert "No daemon has run on" in result.stderr
    assert not list(own_home.iterdir())


@pytest.mark.parametrize("arguments", ["queue --config missing.json5 list", "queue list --config missing.json5"])
def test_queue_takes_config_after_either_word(invoke, arguments):
    assert "missing.json5: no such file" in invoke(*arguments.split()).stderr


def test_logs_since_joins_the_rotated_files_to_what_the_daemon_has_kept(invoke, scripted, default_layout):
    def entry(minute):
        return {"timestamp": f"2026-01-02T03:{minute:02}:00Z", "level": "info", "event": f"<{minute}>"}

    def shown(*options):
        return [line.split()[-1] for line in invoke("logs", "--since", *options).stdout.splitlines()]

    scripted.answers["/_supervisor/logs"] = (200, {"entries": [entry(minute) | {"n": minute} for minute in (4, 5)]})
    assert "begins at" in invoke("logs", "--since", "2026-01-02T03:02Z").stderr
    as_text = "2026-01-02T03:02:00Z [info] <2>\n  <traceback>\n"
    default_layout.log.with_name("daemon.log.1").write_text(f"{json.dumps(entry(1))}\n{as_text}")
    default_layout.log.write_text("".join(f"{json.dumps(entry(minute))}\n" for minute in (3, 4, 5)))
    assert shown("2026-01-02T03:02Z") == ["<2>", "<traceback>", "<3>", "<4>", "<5>"]
    assert (shown("2026-01-02T03:05Z"), shown("2026-01-02T03:00Z", "-n", 2)) == (["<5>"], ["<4>", "<5>"])
    assert "such as 90s" in invoke("logs", "--since", "yesterday").stderr


def test_status_shows_a_dialect_that_is_not_the_default(invoke, scripted):
    assert "dialect" not in invoke("status").stdout
    scripted.status["dialect"] = "mayros"
    assert "dialect    mayros\n" in invoke("status").stdout
