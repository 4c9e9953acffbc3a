"""A Cortex that somebody else runs on our data folder."""

import pytest

from tests.support.api import REMEMBER, memory
from tests.support.binaries import BareCortex, real_cortex
from tests.support.net import Http, wait_until


def test_the_holder_of_the_database_is_named_and_ours_starts_when_it_lets_go(make_daemon):
    daemon = make_daemon(real_cortex(), quick=False)
    with BareCortex(real_cortex(), daemon.layout.data) as other:
        named = f"(PID {other.pid}) holds Cortex's database"
        before = daemon.run("doctor")
        assert (before.returncode, named in " ".join(before.stdout.split())) == (1, True), before.stdout
        status = daemon.start("absent").status()
        assert (status["status"], named in status["reasons"][0]["message"]) == ("unhealthy", True)
        assert not daemon.layout.lock.exists()
    status = daemon.wait_for(lambda status: status["status"] == "healthy", "our own Cortex", timeout=15)
    assert (status["cortex"]["owned"], status["cortex"]["restarts"]) == (True, 0)
    assert "holds Cortex's database" not in daemon.run("doctor").stdout


@pytest.mark.slow
def test_a_crash_between_two_probes_is_a_loss_and_a_clean_stop_is_not(make_daemon, bystander):
    daemon = make_daemon(real_cortex(), quick=False)
    daemon.http = Http(daemon.spare_port)

    def wait_for_attachments(count):
        wait_until(lambda: sum(map(times, daemon.status()["incidents"])) == count, what="the attachment")

    def times(incident):
        return incident.get("count", 1) * (incident["kind"] == "attach")

    with BareCortex(real_cortex(), daemon.layout.data, port=daemon.port) as theirs:
        daemon.layout.lock.write_text(str(bystander.pid))
        daemon.start().wait_for(lambda status: status["archive"]["state"] == "ready")

        # As Mayros stops and starts: with a new lock.
        theirs.process.terminate()
        theirs.process.wait()
        daemon.layout.lock.write_text(str(bystander.pid))
        theirs.start()
        wait_for_attachments(2)

        assert theirs.http.post(REMEMBER, memory("precious")).status == 201
        theirs.kill()
        theirs.start()
        wait_for_attachments(3)
        wait_until(lambda: daemon.incidents("loss"), what="the loss")
        incidents = daemon.status()["incidents"]
    [loss] = [each for each in incidents if each["kind"] == "loss"]
    _, crash = [each for each in incidents if each["kind"] == "detach"]
    assert loss["at"] - crash["at"] > 1.9  # Any loss from the stop would have been recorded sooner.
    assert f"(PID {bystander.pid})" in loss["message"] and "`cortex-supervisor setup mayros`" in loss["message"]
