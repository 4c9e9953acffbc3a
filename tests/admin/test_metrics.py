import re
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support import api
from tests.support.daemon import Daemon

ROOT = Path(__file__).parents[2]
ALERTS = ROOT / "config" / "alerts.yml"
CHECK = 'a "quoted\\ name\n'


@pytest.fixture(scope="module")
def scrapes(tmp_path_factory):
    """The text at the start, and after a little of everything."""
    daemon = Daemon(
        tmp_path_factory.mktemp("metrics"),
        cortex={"resilience": {"circuitThreshold": 3, "circuitResetMs": 600_000}},
        supervisor={"checks": [{"name": CHECK, "command": ["true"]}]},
    )
    try:
        daemon.start().wait_for(lambda status: status["checks"][0]["passing"])
        http = daemon.http
        first = http.get("/_supervisor/metrics")
        assert first.headers["Content-Type"].startswith("text/plain; version=0.0.4")
        daemon.signal_child()
        daemon.wait_for(lambda status: status["status"] == "healthy")
        assert http.post(api.TRIPLES, api.triple("one")).status == 201
        assert http.get("/some/path/of/a/client").status == 404
        assert http.get(api.TRIPLES, headers={"Host": "elsewhere.invalid"}).status == 403
        daemon.fault({"path": "/api/v1/memory/recall", "status": 503})
        assert http.post(api.RECALL, {}).headers[api.FALLBACK] == "archive"
        assert http.post(api.REMEMBER, api.memory("waiting")).status == 202
        return first.body.decode(), http.get("/_supervisor/metrics").body.decode()
    finally:
        daemon.close()


def samples(text):
    return {
        (sample.name.removeprefix("cortex_supervisor_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def test_the_metrics_count_what_happened(scrapes):
    now = samples(scrapes[1])
    expected = {
        ("requests_total", "graph", "success"): 1,
        ("requests_total", "other", "client_error"): 1,
        ("requests_total", "memory", "fallback"): 2,
        ("attempts_total", "graph", "answered"): 1,
        ("attempts_total", "memory", "fault"): 3,
        ("retries_total", "memory"): 2,
        ("fallbacks_total", "memory", "archive"): 1,
        ("fallbacks_total", "memory", "queued"): 1,
        ("refusals_total", "FORBIDDEN"): 1,
        ("request_duration_seconds_count", "memory"): 2,
        ("request_duration_seconds_bucket", "memory", "+Inf"): 2,
        ("breaker_state", "memory", "open"): 1,
        ("breaker_state", "memory", "closed"): 0,
        ("breaker_state", "graph", "closed"): 1,
        ("restarts_total", "crash"): 1,
        ("restarts_total", "hang"): 0,
        ("verdict", "degraded"): 1,
        ("verdict", "unhealthy"): 0,
        ("reason", "breaker_open"): 1,
        ("cortex_state", "running"): 1,
        ("check_passing", CHECK): 1,
        ("archive_state", "ready"): 1,
        ("archive_entries", "proofs"): 0,
        ("queue_writes", "pending"): 1,
        ("queue_writes", "rejected"): 0,
    }
    assert {key: now[key] for key in expected} == expected
    assert now["queue_oldest_age_seconds",] > 0
    assert now["request_duration_seconds_sum", "memory"] >= 0.03  # The two pauses before its retries.


def test_traffic_adds_no_series(scrapes):
    before, after = map(samples, scrapes)
    assert {name for name, *_ in after.keys() - before.keys()} == {"reason"}


def test_promtool_finds_nothing_wrong_with_the_metrics(scrapes, promtool):
    promtool("check", "metrics", given=scrapes[1])


def test_the_alerts_use_metrics_that_exist_and_the_manual_lists_them_all(scrapes):
    exported = set(re.findall(r"^# TYPE cortex_supervisor_(\w+)", scrapes[1], re.MULTILINE))
    assert set() < set(re.findall(r"cortex_supervisor_(\w+)", ALERTS.read_text())) <= exported
    manual = (ROOT / "docs" / "http.md").read_text()
    assert [name for name in exported if f"`{name}`" not in manual] == []


def test_the_alerts_page_on_unhealthy_and_not_on_degraded(promtool):
    promtool("check", "rules", ALERTS)
    promtool("test", "rules", Path(__file__).with_name("alerts.test.yml"))
