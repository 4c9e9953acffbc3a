import json
import shlex

import pytest

from cortex_supervisor import client
from tests.support.net import free_port


@pytest.mark.parametrize(
    ("verdict", "options", "code"),
    [
        ("healthy", "", 0),
        ("degraded", "", 0),
        ("unhealthy", "", 1),
        ("sleepy", "", 1),
        ("degraded", "--expected-status healthy", 1),
        ("healthy", "--expected-status degraded", 1),
        ("degraded", "--expected-status ' Healthy, degraded,'", 0),
        ("healthy", "--expected-status healthy --expected-status degraded", 0),
    ],
)
def test_it_passes_only_if_the_verdict_is_in_the_set(invoke, scripted, verdict, options, code):
    scripted.status["status"] = verdict
    result = invoke("healthcheck", *shlex.split(options))
    assert result.exit_code == code
    assert verdict in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("healthcheck --expected-status ''", "the set is empty"),
        ("healthcheck --expected-status ,", "the set is empty"),
        ("healthcheck --expected-status healthy,degarded", "'degarded' is no status"),
        ("healthcheck --expected-status", "requires an argument"),
        ("healthcheck --nonsense", "No such option"),
        ("healthcheck extra", "unexpected extra argument"),
        ("healthcheck --wait nan", "expected 0 to"),
        ("healthcheck --wait -1", "expected 0 to"),
        ("healthcheck --url ''", "expected a URL"),
        ("healthcheck --url localhost/health", "expected a URL"),
        ("healthcheck --url http://127.0.0.1:port/", "expected a URL"),
        ("healthcheck --url 'http://[::1/'", "expected a URL"),
        ("healthcheck --url http://me:secret@127.0.0.1/", "password in the URL"),
        ("healthcheck --config missing.json5 --wait 600", "no such file"),
        ("--config x healthcheck", "options go after the command"),
    ],
)
def test_a_mistake_exits_1_even_when_the_daemon_is_healthy(invoke, scripted, arguments, message):
    result = invoke(*shlex.split(arguments))
    assert result.exit_code == 1
    assert message in result.output


def test_no_daemon_fails(invoke):
    result = invoke("healthcheck", "--json")
    found = json.loads(result.stdout)
    assert (result.exit_code, found["passed"], found["status"]) == (1, False, None)
    assert "no daemon is running" in found["reasons"][0]


@pytest.mark.parametrize(
    ("answer", "code", "message"),
    [
        ((503, {"status": "degraded", "reasons": ["warming up"]}), 0, "degraded: warming up"),
        ((200, {"status": "HEALTHY", "reasons": 5}), 0, "healthy"),
        ((200, b'\xef\xbb\xbf{"status": "healthy"}'), 0, "healthy"),
        ((200, {"status": "unhealthy", "reasons": [{"message": "disk\x1b[2J"}]}), 1, r"unhealthy: disk\x1b[2J"),
        ((200, {"status": "ok"}), 1, "unknown status 'ok'"),
        ((200, {"status": ["healthy"]}), 1, "not a JSON object with a status"),
        ((200, ["healthy"]), 1, "not a JSON object with a status"),
        ((200, b"[" * 100_000), 1, "not a JSON object with a status"),
        ((302, b"\xff<html>"), 1, "HTTP 302"),
        (lambda handler: None, 1, "the connection was closed"),
        (lambda handler: handler.wfile.writelines([b"hello\r\n"]), 1, "does not speak HTTP"),
    ],
    ids=range(11),
)
def test_any_service_is_judged_by_the_status_in_its_body(invoke, scripted, answer, code, message):
    scripted.answers["/ready"] = answer
    result = invoke("healthcheck", "--url", f"{scripted.url}/ready?deep=1")
    assert result.exit_code == code
    assert message in result.stdout
    assert scripted.requests == [("/ready?deep=1", None, None)]


def test_a_proxy_variable_is_not_used(invoke, scripted):
    nobody = f"http://127.0.0.1:{free_port()}"
    result = invoke("healthcheck", "--url", f"{nobody}/_supervisor/status", env={"http_proxy": scripted.url})
    assert (result.exit_code, scripted.requests) == (1, [])
    assert "refused" in result.stdout


@pytest.mark.parametrize("fault", ["hang", "trickle"])
def test_an_answer_that_never_ends_fails(invoke, scripted, monkeypatch, fault):
    monkeypatch.setattr(client, "TIMEOUT", 0.1)
    scripted.answers["/health"] = getattr(scripted, fault)
    result = invoke("healthcheck", "--url", f"{scripted.url}/health")
    assert (result.exit_code, result.stdout) == (1, f"no answer from {scripted.url} within 0.1 s\n")


def test_wait_asks_until_it_passes(invoke, scripted):
    answers = iter([None, (503, {"status": "unhealthy"}), (200, {"status": "degraded"})])
    scripted.answers["/health"] = lambda _: next(answers)
    result = invoke("healthcheck", "--url", f"{scripted.url}/health", "--wait", 60)
    assert (result.exit_code, result.stdout) == (0, "degraded\n")


def test_wait_gives_up_with_the_last_verdict(invoke, scripted):
    scripted.status["status"] = "unhealthy"
    result = invoke("healthcheck", "--wait", 0.1)
    assert (result.exit_code, result.stdout) == (1, "unhealthy\n")
