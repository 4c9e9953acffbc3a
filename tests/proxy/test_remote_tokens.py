"""Tokens that come from files and variables."""

import signal

import pytest

from tests.support.api import TRIPLES, triple
from tests.support.net import wait_until
from tests.support.remote import READER, WRITER, Bearer, open_remote


@pytest.mark.parametrize(
    ("revoke", "fault"),
    [("empty", {}), ("delete", {}), ("delete", {"holdMs": "long"}), ("empty", {"remote": {"certFile": "none"}})],
)
def test_a_token_that_has_left_its_file_is_revoked_by_a_reload_even_one_that_fails(make_daemon, revoke, fault):
    daemon = make_daemon(quick=False)
    (file := daemon.home / "writer").write_text(WRITER)
    (daemon.home / "reader").write_text(READER)
    writer = open_remote(daemon, clients=[{"name": name, "tokenFile": name} for name in ("writer", "reader")])
    daemon.start()
    assert writer.get(TRIPLES).status == 200
    file.unlink() if revoke == "delete" else file.write_text("")
    daemon.configure(supervisor=fault)
    daemon.process.send_signal(signal.SIGHUP)
    wait_until(lambda: writer.get(TRIPLES).status == 401, what="the token to be refused")
    assert [Bearer(writer.port, token).get(TRIPLES).status for token in (READER, "")] == [200, 401]
    wait_until(lambda: ("were revoked" if fault else "writer is not admitted") in daemon.log, what="a warning")


@pytest.mark.slow
def test_commands_work_without_the_variables_that_only_the_daemon_uses(make_daemon):
    daemon = make_daemon(quick=False, supervisor={"checks": [{"name": "disk", "command": ["${TOOLS}/true"]}]})
    writer = open_remote(daemon, clients=[{"name": "laptop", "token": "${LAPTOP}"}])
    daemon.start(env={"LAPTOP": WRITER, "TOOLS": "/bin"})
    assert writer.post(TRIPLES, triple("a")).status < 300
    updated = daemon.run("update", str(daemon.binary))
    daemon.stop()
    saved = daemon.run("backup", "copy.sqlite.gz")
    assert (updated.returncode, saved.returncode) == (0, 0), updated.stderr + saved.stderr
    refused = daemon.run("run", env={"TOOLS": "/bin"})
    assert (refused.returncode, "LAPTOP is not set" in refused.stderr) == (78, True)
