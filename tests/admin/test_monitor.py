import json
import re
import resource
import sys

import pytest
import structlog

from cortex_supervisor.cortex.messages import Answer, Request
from cortex_supervisor.cortex.routes import lookup
from cortex_supervisor.proxy.traffic import Traffic
from tests.support import api
from tests.support.binaries import BareCortex, real_cortex
from tests.support.net import wait_until


def history(daemon):
    return [(each["kind"], each["level"]) for each in daemon.record()]


@pytest.mark.slow
def test_the_daemons_own_stops_and_deaths_and_its_traffic_are_remembered(make_daemon):
    daemon = make_daemon().start()
    for _ in range(3):
        daemon.http.get(api.TRIPLES, headers={"X-Cortex-Client": "planner", "User-Agent": "node"})
    daemon.http.get(api.TRIPLES, headers={"User-Agent": "node"})
    daemon.stop()
    daemon.start()
    wait_until(lambda: daemon.incidents("recovery"), what="the recovery")
    daemon.kill()
    daemon.start()
    wait_until(lambda: "was killed" in str(daemon.incidents("recovery")), what="the second recovery")
    assert history(daemon) == [*[("daemon", "none")] * 2, ("recovery", "warn"), ("daemon", "bad"), ("recovery", "warn")]
    assert "stopped on request" in daemon.incidents("daemon")[0]
    traffic = daemon.http.get("/_supervisor/traffic").json
    assert [(each["name"], each["requests"]) for each in traffic["clients"]] == [("planner", 3), ("node", 1)]
    assert (traffic["step"], sum(point["requests"] for point in traffic["points"])) == (60, 4)
    assert {daemon.http.get(f"/_supervisor/traffic?seconds={bad}").status for bad in ("0", "x", "86401")} == {400}


def test_a_missing_binary_is_an_outage(make_daemon):
    daemon = make_daemon(False).start("absent")
    wait_until(lambda: daemon.incidents("absent"), what="the incident")
    assert daemon.http.post(api.TRIPLES, api.triple("during")).status == 202
    assert daemon.http.get("/api/v1/unknown").status == 503
    daemon.install()
    wait_until(lambda: daemon.incidents("recovery"), what="the recovery")
    assert history(daemon) == [("absent", "bad"), ("recovery", "warn")]
    assert "there was no Cortex (" in daemon.incidents("recovery")[-1]
    figures = daemon.record("recovery")[-1]["figures"]
    assert {name: n for name, n in figures.items() if n and not re.search("(?i)slow|seconds", name)} == {
        "queued": 1,
        "failed": 1,
        "delivered": 1,
    }


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_full_disk_is_an_outage(make_daemon):
    daemon = make_daemon().start()
    usual = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (0, usual[1]))
    assert daemon.http.post(api.TRIPLES, api.triple("refused")).status == 507
    wait_until(lambda: daemon.incidents("storage"), what="the incident")
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, usual)
    [recovery] = wait_until(lambda: daemon.incidents("recovery"), what="the recovery")
    assert (history(daemon), "1 failed" in recovery) == ([("storage", "bad"), ("recovery", "warn")], True)


def test_requests_that_are_turned_away_are_logged(make_daemon):
    daemon = make_daemon().start()
    assert daemon.http.get(api.TRIPLES, headers={"Origin": "https://example.org"}).status == 403
    wait_until(lambda: "turned away" in daemon.log, what="the entry")
    daemon.stop()
    [entry] = [json.loads(line) for line in daemon.log.splitlines() if "turned away" in line]
    assert entry["FORBIDDEN"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("dies_unwatched", [False, True])
def test_what_an_attached_cortex_may_lose_is_known_to_the_next_daemon(make_daemon, dies_unwatched):
    daemon = make_daemon(cortex={"autoStart": False})
    with BareCortex(daemon.binary, daemon.layout.data, port=daemon.upstream_port):
        daemon.start().wait_for(lambda status: status["archive"]["state"] == "ready")
        assert daemon.http.post(api.REMEMBER, api.memory("precious")).status == 201
        daemon.stop()
        if not dies_unwatched:
            daemon.start()
            assert daemon.incidents("loss") == []
    if dies_unwatched:
        daemon.start("absent")
    [told] = wait_until(lambda: daemon.incidents("loss"), what="the loss")
    assert ("sent 1 write." in told, "The archive has them" in told) == (True, True)


def test_the_wait_for_the_next_round_of_restarts_counts_down(make_daemon):
    limits = {"restart": {"maxAttempts": 0, "retryFailedMs": 100_000}}
    daemon = make_daemon(standin_env={"STANDIN_EXIT_AT_START": "3"}, supervisor=limits).start("failed")

    def wait():
        return int(re.search(r"or wait (\d+) s", daemon.status()["reasons"][0]["message"])[1])

    first = wait()
    wait_until(lambda: wait() < first, what="the wait to shorten")


@pytest.mark.slow
def test_slow_and_failed_requests_are_logged_with_their_client_and_time_and_never_a_body(make_daemon):
    daemon = make_daemon().start()
    daemon.fault({"path": api.RECALL, "delayMs": 1100}, {"path": "/api/v1/unknown", "status": 503})
    named = {"X-Cortex-Client": "planner"}
    daemon.http.get(api.TRIPLES, headers=named)
    daemon.http.post(api.RECALL, {"text": "private"}, headers=named | api.STRICT)  # Or the archive may answer first.
    daemon.http.get("/api/v1/unknown/private?q=private", headers=named)
    shown = daemon.run("logs", "--since", "1h", "--json").stdout
    slow, failed = [entry for entry in map(json.loads, shown.splitlines()) if "client" in entry]
    assert (slow["event"], slow["route"], slow["client"]) == ("a request was slow", api.RECALL, "planner")
    assert slow["ms"] >= slow["attemptsMs"] >= 1100 > slow["heldMs"]
    assert (failed["event"], failed["status"], failed["attempts"]) == ("a request failed", 503, 3)
    assert "private" not in shown
    status = daemon.wait_for(lambda status: "1 failed" in str(status["lastDay"]["notes"]), "a mark")
    assert "slow, 1 failed; the slowest took" in str(status["lastDay"]["notes"])


@pytest.mark.slow
@pytest.mark.parametrize("in_our_folder", [True, False])
def test_the_way_back_that_is_told_after_an_attached_cortex_dies_works(make_daemon, tmp_path, in_our_folder):
    daemon = make_daemon(real_cortex(), cortex={"autoStart": False})
    folder = daemon.layout.data if in_our_folder else tmp_path / "theirs"
    with BareCortex(real_cortex(), folder, port=daemon.upstream_port):
        daemon.start().wait_for(lambda status: status["archive"]["state"] == "ready")
        assert daemon.http.post(api.REMEMBER, api.memory("precious")).status == 201
    [told] = wait_until(lambda: daemon.incidents("loss"), what="the loss")
    assert ("1 write" in told, "restore FILE" in told) == (True, not in_our_folder)

    daemon.configure(cortex={"autoStart": True})
    assert daemon.control("POST", "reload").status == 200
    daemon.wait_until_delivered()
    if in_our_folder:
        daemon.wait_for(lambda _: ("loss", "good") in history(daemon), "the end of the loss")
    else:
        [archive] = daemon.layout.set_aside.glob("archive.*/archive.sqlite")
        assert daemon.run("restore", archive, "--yes").returncode == 0
    assert api.stored_memories(daemon.http) == ["precious"]


def test_a_404_from_the_archive_is_logged_as_a_fallback_and_not_as_slow():
    path = f"{api.TRIPLES}/{'0' * 64}"
    with structlog.testing.capture_logs() as logged:
        Traffic().count(lookup("GET", path), Request("GET", path), Answer(404, fallback="archive"), 0.001, None)
    assert [entry["event"] for entry in logged] == ["a request fell back"]
