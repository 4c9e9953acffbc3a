import json
import os
import signal
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

from cortex_supervisor.errors import ConfigurationError
from cortex_supervisor.files import write_record
from cortex_supervisor.settings.load import load
from tests import standin
from tests.support import api
from tests.support.net import wait_until

SECRET = "s3cret-topic"


class Webhook(ThreadingHTTPServer):
    """Gives each of `statuses` in turn, and then 200."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/{SECRET}"
        self.statuses, self.paths, self.taken = [], [], []
        self.may_answer = threading.Event()
        self.may_answer.set()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        body = self.rfile.read(int(self.headers["Content-Length"]))
        server.paths.append(self.path)
        server.may_answer.wait()
        status = server.statuses.pop(0) if server.statuses else 200
        if status == 200 and self.headers["Content-Type"] == "application/json":
            server.taken.append(json.loads(body))
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def webhook():
    with Webhook() as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
        yield server
        server.may_answer.set()
        server.shutdown()


@pytest.fixture
def inbox(tmp_path):
    """A command that takes notifications, and a function that reads them."""
    file = tmp_path / "inbox"
    file.touch()
    return ["sh", "-c", 'cat >> "$0"', str(file), SECRET], lambda: list(map(json.loads, file.read_text().splitlines()))


def notifying(make_daemon, *targets):
    return make_daemon(supervisor={"notify": list(targets), "restart": {"maxAttempts": 0}})


@pytest.mark.slow
def test_a_webhook_and_a_command_see_an_outage_begin_and_end(make_daemon, webhook, inbox):
    command, piped = inbox
    webhook.statuses = [503]
    daemon = notifying(make_daemon, {"url": webhook.url}, {"command": command}).start()
    os.kill(daemon.child_pid, signal.SIGKILL)
    wait_until(lambda: webhook.taken and piped(), what="the bad news")
    assert daemon.http.post(api.TRIPLES, api.triple("during")).status == 202
    assert daemon.control("POST", "restart").status == 200
    wait_until(lambda: webhook.taken[1:] and piped()[1:], timeout=90, what="the good news")

    assert webhook.taken == piped()
    began, ended = piped()
    assert began.keys() == {"kind", "message", "at", "status", "url"}
    assert [(each["kind"], each["status"]) for each in (began, ended)] == [("unhealthy",) * 2, ("healthy",) * 2]
    assert ("SIGKILL" in began["message"], "1 queued" in ended["message"]) == (True, True)
    assert (began["url"], began["at"] < ended["at"]) == (daemon.status()["url"], True)
    for shown in (daemon.log, daemon.status(), daemon.contact, daemon.run("config").stdout):
        assert SECRET not in str(shown)


@pytest.mark.slow
def test_the_next_daemon_tells_the_end_of_what_the_last_one_told(make_daemon, inbox):
    command, piped = inbox
    daemon = notifying(make_daemon, {"command": command}).start()
    os.kill(daemon.child_pid, signal.SIGKILL)
    wait_until(piped, what="the bad news")
    daemon.stop()
    daemon.start()
    assert wait_until(lambda: piped()[1:], timeout=90, what="the good news")[0]["kind"] == "healthy"


def all_is_sent(daemon):
    accounts = json.loads(daemon.layout.last_run.read_text())["accounts"].values()
    return all(each["told"] and not each["waiting"] for each in accounts)


def blocked(make_daemon, *targets):
    """With default settings it is `unhealthy` for as long as its critical check fails."""
    check = {"name": "disk", "command": ["false"], "critical": True}
    return make_daemon(supervisor={"notify": list(targets), "checks": [check]}, quick=False)


@pytest.mark.slow
@pytest.mark.parametrize("end", ["stop", "kill"])
def test_a_webhook_that_was_down_hears_from_the_next_daemon_and_no_target_hears_twice(make_daemon, webhook, inbox, end):
    command, piped = inbox
    webhook.statuses = [503] * 100
    daemon = blocked(make_daemon, {"url": webhook.url}, {"command": command}).start()
    wait_until(lambda: webhook.paths[2:] and piped(), what="three attempts")
    getattr(daemon, end)()
    webhook.statuses = []
    daemon.start()
    wait_until(lambda: all_is_sent(daemon), what="the message")
    daemon.stop()
    assert [each["kind"] for each in webhook.taken] == ["unhealthy"]
    assert webhook.taken == piped()


@pytest.mark.slow
def test_what_0_2_0_told_is_not_repeated_and_a_new_target_hears_of_it(make_daemon, webhook, inbox):
    command, piped = inbox
    daemon = blocked(make_daemon, {"command": command})
    daemon.layout.create()
    write_record(daemon.layout.last_run, {"stopped": True, "told": ["check_failing disk", "check_failing disk!"]})
    daemon.start()
    daemon.configure(supervisor={"notify": [{"command": command}, {"url": webhook.url}]})
    assert daemon.control("POST", "reload").status == 200
    wait_until(lambda: webhook.taken, what="the message")
    daemon.stop()
    assert ([each["kind"] for each in webhook.taken], piped()) == (["unhealthy"], [])


@pytest.mark.slow
def test_backups_that_fail_over_two_restarts_are_one_message_and_their_end_another(make_daemon, inbox, tmp_path):
    command, piped = inbox
    (obstacle := tmp_path / "backups").touch()
    daemon = make_daemon(
        supervisor={"notify": [{"command": command}], "backup": {"folder": str(obstacle)}}, quick=False
    )
    for run in range(3):
        assert daemon.start().http.post(api.TRIPLES, api.triple(f"run {run}")).status < 300
        daemon.wait_for(lambda _: "backup_failing" in daemon.reasons() and all_is_sent(daemon), timeout=90)
        looked = daemon.layout.last_run.stat().st_mtime
        os.kill(daemon.child_pid, signal.SIGKILL)  # The end of an outage shows that the monitor has looked since.
        daemon.wait_for(
            lambda status, since=looked: any(e["kind"] == "recovery" and e["at"] > since for e in status["incidents"])
        )
        daemon.stop()
    assert [each["kind"] for each in piped()] == ["backup"]
    obstacle.unlink()
    obstacle.mkdir()
    daemon.start()
    assert wait_until(lambda: piped()[1:], timeout=90, what="the good news")[0]["kind"] == "healthy"


@pytest.mark.slow
def test_a_target_that_hangs_delays_no_request_no_other_target_and_no_stop(make_daemon, webhook, inbox):
    command, piped = inbox
    webhook.may_answer.clear()
    daemon = notifying(make_daemon, {"url": webhook.url}, {"command": ["sleep", "600"]}, {"command": command}).start()
    os.kill(daemon.child_pid, signal.SIGKILL)
    wait_until(lambda: webhook.paths and piped(), what="both to be called")
    assert daemon.http.post(api.TRIPLES, api.triple("during")).status == 202
    daemon.stop()
    assert (webhook.taken, "a notification failed" in daemon.log) == ([], False)
    accounts = json.loads(daemon.layout.last_run.read_text())["accounts"]
    assert [len(each["waiting"]) for each in accounts.values()] == [1, 1, 0]
    assert SECRET not in daemon.layout.last_run.read_text()


@pytest.mark.parametrize(
    ("left", "ago", "cause"),
    [
        ('{"version": 1, "stopped": true}', 40, "the daemon was stopped"),
        ('{"version": 1, "stopped": false}', 40, "the daemon was killed"),
        ("", 7200 + time.time() - psutil.boot_time(), "the daemon ended when the machine lost power"),
    ],
    ids=["stop", "kill", "power cut"],
)
def test_a_long_time_without_a_daemon_is_told_by_the_next(make_daemon, inbox, left, ago, cause):
    command, piped = inbox
    daemon = notifying(make_daemon, {"command": command})
    daemon.layout.create()
    daemon.layout.last_run.write_text(left)
    os.utime(daemon.layout.last_run, (time.time() - ago,) * 2)
    daemon.start()
    [told] = wait_until(piped, what="a notification")
    assert (told["kind"], f"Cause: {cause}" in told["message"]) == ("recovery", True)
    assert "there was no daemon" in told["message"]
    assert ago <= daemon.record("recovery")[0]["figures"]["noDaemonSeconds"] < ago + 60


def test_a_redirect_is_not_followed_and_the_lost_message_is_on_record(make_daemon, webhook):
    webhook.statuses = [307]
    daemon = notifying(make_daemon, {"url": webhook.url})
    daemon.layout.create()
    daemon.layout.journal.write_text("not a database" * 100)
    daemon.start()
    lost = wait_until(lambda: daemon.incidents("notify"), what="the incident")
    assert lost == ["A notification did not reach the webhook at 127.0.0.1: HTTP 307."]
    assert webhook.paths == [f"/{SECRET}"]


@pytest.mark.slow
def test_a_rollback_is_told_and_a_crash_that_nobody_noticed_is_not(make_daemon, inbox, tmp_path):
    command, piped = inbox
    daemon = make_daemon(supervisor={"notify": [{"command": command}]}).start()
    daemon.signal_child()
    wait_until(lambda: daemon.incidents("recovery"), what="the recovery")
    broken = standin.install(tmp_path / "broken", version="1.0.0", env={"STANDIN_EXIT_AT_START": "3"})
    assert daemon.control("POST", "update", {"candidate": str(broken)}).status == 409
    assert [each["kind"] for each in wait_until(piped, what="a notification")] == ["update"]


@pytest.mark.slow
def test_doctor_sends_a_trial_only_when_asked_and_names_the_target_that_fails(make_daemon, webhook, inbox):
    command, piped = inbox
    daemon = notifying(make_daemon, {"url": webhook.url}, {"command": command}, {"command": [f"absent {SECRET}"]})
    assert (daemon.run("doctor").returncode, piped()) == (0, [])
    done = daemon.run("doctor", "--notify")
    assert [each["kind"] for each in (*webhook.taken, *piped())] == ["trial", "trial"]
    assert "did not reach the command absent: no such file" in done.stdout
    assert (done.returncode, "supervisor.notify[2]" in done.stdout, SECRET in done.stdout) == (1, True, False)


@pytest.mark.parametrize(
    "target", [{}, {"url": f"ftp://host/{SECRET}"}, {"url": "http://host", "command": [SECRET]}, {"command": SECRET}]
)
def test_a_wrong_target_is_named_and_not_quoted(tmp_path, target):
    file = tmp_path / "settings.json5"
    file.write_text(json.dumps({"supervisor": {"notify": [target]}}))
    with pytest.raises(ConfigurationError, match=r"supervisor\.notify\[0\]") as raised:
        load(file)
    assert SECRET not in str(raised.value)
