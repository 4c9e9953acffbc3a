import os
import signal
import textwrap
import time

from tests.support.api import HEALTH, STRICT, TRIPLES
from tests.support.net import wait_until


def starts(daemon):
    return sum(line.startswith("start") for line in daemon.trace)


def tune(daemon, **supervisor):
    daemon.configure(supervisor=supervisor)
    assert daemon.control("POST", "reload").status == 200


def wait_for_probes(daemon, count):
    target = len(daemon.received(HEALTH)) + count
    wait_until(lambda: len(daemon.received(HEALTH)) >= target, what=f"{count} more probes")


def test_any_exit_is_noticed_without_a_probe_even_if_a_helper_still_holds_the_childs_output(make_daemon):
    daemon = make_daemon(supervisor={"health": {"intervalMs": 600_000}}).start()
    helper = daemon.upstream.post("/_standin/orphan").json["pid"]
    try:
        cortex = daemon.signal_child()["cortex"]
        assert (cortex["restarts"], cortex["lastExit"]["signal"]) == (1, "SIGKILL")
    finally:
        os.kill(helper, signal.SIGKILL)  # Raises if the restart had to wait for the helper's end.
    cortex = daemon.signal_child(signal.SIGTERM)["cortex"]
    assert (cortex["restarts"], cortex["lastExit"]["code"]) == (2, 0)


def test_a_child_that_dies_soon_after_each_health_check_uses_up_the_budget(make_daemon):
    daemon = make_daemon(standin_env={"STANDIN_DIE_AFTER_HEALTH_MS": "100"}).start("failed")
    status = daemon.status()
    ended = status["cortex"]["lastExit"]
    assert (starts(daemon), status["cortex"]["restarts"], ended["code"]) == (4, 3, 3)
    assert "died after its health check" in ended["output"][-1]
    assert (daemon.http.get("/health").status, daemon.http.get(HEALTH).json["status"]) == (503, "unhealthy")

    daemon.install()
    assert daemon.run("restart").returncode == 0
    assert daemon.status()["status"] == "healthy"


def test_failed_lasts_for_retry_failed_ms_and_stable_health_renews_the_budget(make_daemon):
    daemon = make_daemon(supervisor={"restart": {"maxAttempts": 1, "stableMs": 1, "retryFailedMs": 200}}).start()
    for _ in range(2):
        daemon.wait_for(lambda status: status["cortex"]["uptimeSeconds"] > 0.05)
        daemon.signal_child()
    assert ["restarting now" in message for message in daemon.incidents("crash")] == [True, True]
    tune(daemon, restart={"stableMs": 600_000})
    assert daemon.signal_child()["status"] == "healthy"
    assert "attempts are used up" in daemon.incidents("crash")[-1]


def test_a_frozen_child_is_replaced_each_time_and_stop_wins_over_a_backoff(make_daemon):
    daemon = make_daemon(supervisor={"health": {"intervalMs": 20, "timeoutMs": 200}, "restart": {"maxAttempts": 9}})
    daemon.start()
    for _ in range(3):
        cortex = daemon.signal_child(signal.SIGSTOP)["cortex"]
        assert "did not answer 3 probes" in cortex["lastExit"]["description"]
        assert len(daemon.children()) == 1

    tune(daemon, restart={"backoffMs": 600_000}, health={"timeoutMs": 5000})
    os.kill(daemon.wait_for_state("running")["cortex"]["pid"], signal.SIGKILL)
    daemon.wait_for_state("backoff")
    before = starts(daemon)
    daemon.stop()
    assert (starts(daemon), daemon.children()) == (before, [])


def test_degraded_and_slow_health_are_signs_of_life_but_unhealthy_is_not(make_daemon):
    daemon = make_daemon(supervisor={"health": {"intervalMs": 20}}).start()
    pid = daemon.child_pid

    daemon.fault({"path": HEALTH, "status": 200, "body": {"status": "degraded", "components": {}}})
    wait_for_probes(daemon, 5)
    assert (daemon.child_pid, daemon.status()["status"], daemon.reasons()) == (pid, "degraded", {"cortex_degraded"})

    tune(daemon, health={"timeoutMs": 250})
    daemon.fault({"path": HEALTH, "hang": True})
    target = len(daemon.received(HEALTH)) + 5
    wait_until(lambda: daemon.http.get(TRIPLES, headers=STRICT).status != 200 or len(daemon.received(HEALTH)) >= target)
    assert daemon.child_pid == pid

    daemon.fault({"path": HEALTH, "status": 200, "body": {"status": "unhealthy", "components": {}}})
    daemon.wait_for_another_child(pid)
    assert "said unhealthy" in daemon.incidents("crash")[0]


def test_a_step_of_the_wall_clock_changes_no_timer(make_daemon, tmp_path):
    offset = tmp_path / "offset"
    (tmp_path / "sitecustomize.py").write_text(
        textwrap.dedent(f"""
            import os, time
            real = time.time
            time.time = lambda: real() + int(os.readlink({str(offset)!r}))
            time.time_ns = lambda: int(time.time() * 1e9)
        """)
    )

    def step(seconds):
        (tmp_path / "next").symlink_to(str(seconds))
        (tmp_path / "next").replace(offset)

    step(0)
    daemon = make_daemon(
        cortex={"resilience": {"circuitThreshold": 1, "circuitResetMs": 600_000}},
        supervisor={"health": {"intervalMs": 20}, "restart": {"stableMs": 600_000, "backoffMs": 600_000}},
    ).start(env={"PYTHONPATH": str(tmp_path)})
    pid = daemon.signal_child()["cortex"]["pid"]
    daemon.fault({"path": TRIPLES, "status": 500})
    daemon.http.get(TRIPLES)

    for seconds in (-3600, 3600):
        step(seconds)
        wait_for_probes(daemon, 3)
        assert 500 < int(daemon.http.get(TRIPLES, headers=STRICT).headers["Retry-After"]) <= 600
        assert 0 < daemon.status()["cortex"]["uptimeSeconds"] < 500
    assert daemon.layout.lock.read_text() == str(daemon.process.pid)

    os.kill(pid, signal.SIGKILL)
    daemon.wait_for_state("backoff")
    crash = daemon.record("crash")[-1]
    assert "restarting in 600 s" in crash["message"], "the hour was counted as health"
    assert crash["at"] > time.time() + 3000, "the daemon did not see the step"
