import os
import sys

import pytest

from cortex_supervisor import systemd
from tests.support.api import FLUSH, HEALTH
from tests.support.net import wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="systemd is for Linux")


def test_systemd_hears_of_a_start_without_cortex_of_each_verdict_and_of_a_long_stop(make_daemon, make_manager):
    daemon = make_daemon(False, cortex={"resilience": {"timeoutMs": 60_000}})
    manager = make_manager(f"@cortex-supervisor-test-{daemon.port}")
    daemon.spawn(env={"NOTIFY_SOCKET": manager.address, "WATCHDOG_USEC": "200000"})

    assert manager.wait_for("READY", "1")["STATUS"].startswith("degraded: There is no Cortex")
    assert daemon.http.get("/health").status == 200
    manager.wait_for("WATCHDOG", "1", after=len(manager.messages))

    daemon.install()
    manager.wait_for("STATUS", "healthy")
    assert not any({"STOPPING", "EXTEND_TIMEOUT_USEC"} & each.keys() for each in manager.messages)

    daemon.fault({"path": FLUSH, "gate": "flush"})
    daemon.process.terminate()
    manager.wait_for("STOPPING", "1")
    for _ in range(2):
        extension = manager.wait_for("EXTEND_TIMEOUT_USEC", after=len(manager.messages))
        assert int(extension["EXTEND_TIMEOUT_USEC"]) > 1_000_000
        assert extension["WATCHDOG"] == "1"
    daemon.open_gate("flush")
    assert daemon.process.wait(timeout=60) == 0
    assert sum("READY" in each for each in manager.messages) == 1


def test_a_cortex_that_never_comes_up_delays_readiness_only_briefly_and_a_degraded_one_is_reported(
    make_daemon, make_manager, tmp_path_factory
):
    starting = '[{"path": "/api/v1/health", "status": 503}]'
    daemon = make_daemon(standin_env={"STANDIN_FAULTS": starting})
    manager = make_manager(str(tmp_path_factory.mktemp("n") / "notify"))
    daemon.spawn(env={"NOTIFY_SOCKET": manager.address, "WATCHDOG_USEC": "200000", "WATCHDOG_PID": "1"})

    assert manager.wait_for("READY", "1")["STATUS"].startswith("degraded: Cortex is starting")
    wait_until(lambda: f"request GET {HEALTH}" in daemon.trace, timeout=60)
    daemon.fault({"path": HEALTH, "status": 200, "body": {"status": "degraded", "components": {}}})
    manager.wait_for("STATUS", "degraded: Cortex says that it is degraded")
    assert not any("WATCHDOG" in each for each in manager.messages), "that watchdog is another process's"


def test_a_status_cannot_add_an_assignment_of_its_own(make_manager, monkeypatch):
    manager = make_manager(f"@cortex-supervisor-test-status-{os.getpid()}")
    monkeypatch.setenv("NOTIFY_SOCKET", manager.address)
    systemd.notify(STATUS="panic\nREADY=1")
    assert manager.wait_for("STATUS") == {"STATUS": "panic READY=1"}
