"""The commands against a real daemon."""

import functools
import hashlib
import json
import signal
import socket
import subprocess
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

import cortex_supervisor
from cortex_supervisor import client
from cortex_supervisor.update.fetch import asset_name
from tests import standin
from tests.support.daemon import COMMAND
from tests.support.net import free_port, wait_until


@pytest.fixture
def command(invoke, project):
    """Runs a command on the project, and expects it to succeed."""

    def run(*arguments):
        result = invoke(*arguments, "--config", project.config)
        assert result.exit_code == 0, result.output
        return result

    return run


def test_flags_of_run_win_over_the_file_and_stop_does_not_wait_for_a_zombie(command, project):
    log, port, upstream = project.home / "run.log", free_port(), free_port()
    in_file = project.home / "other.json5"
    in_file.write_text("{cortex: {host: '::1', dataDir: 'elsewhere', binaryPath: 'missing'}}")
    flags = {"--config": in_file, "--host": "127.0.0.1", "--port": port, "--upstream-port": upstream}
    flags |= {"--data-dir": project.layout.data, "--binary": project.binary, "--log-file": log}
    with subprocess.Popen([COMMAND, "run", *(f"{flag}={value}" for flag, value in flags.items())]) as run:
        try:
            command("healthcheck", "--expected-status", "healthy", "--wait", 30)
            status = cortex_supervisor.status(project.config)
            assert (status["url"], status["cortex"]["port"]) == (f"http://127.0.0.1:{port}", upstream)
            assert json.loads(command("stop", "--json").stdout) == {"stopped": True, "pid": run.pid}
            assert (project.children(), run.wait()) == ([], 0)
        finally:
            run.kill()
    assert "listening" in log.read_text()


def test_status_restart_and_reload(command, invoke, project):
    assert json.loads(command("ensure", "--json").stdout) == {"url": project.url}
    command("healthcheck", "--expected-status", "healthy", "--wait", 30)
    before = json.loads(command("status", "--json").stdout)
    assert before.keys() >= client.Status.__required_keys__
    assert before["cortex"].keys() >= client.CortexStatus.__required_keys__
    assert before["journal"].keys() >= client.JournalStatus.__required_keys__

    command("restart")
    pid = cortex_supervisor.status(project.config)["cortex"]["pid"]
    assert pid != before["cortex"]["pid"]
    assert f"running, version 0.9.1, PID {pid}" in command("status").stdout

    assert command("reload").stdout == "No setting has changed. Any token or certificate files have been read again.\n"
    project.configure(cortex={"port": free_port()}, supervisor={"holdMs": 1, "extraArgs": ["--verbose"]})
    assert command("reload").stdout.splitlines() == [
        "Now in force: supervisor.holdMs",
        "In force after `cortex-supervisor restart`: supervisor.extraArgs",
        "In force after `cortex-supervisor restart --daemon`: cortex.port",
    ]
    project.configure(supervisor={"holdMs": "soon"})
    refused = invoke("reload", "--config", project.config)
    assert refused.exit_code == 1
    assert "supervisor.holdMs" in refused.stderr


def test_logs_follows_from_one_daemon_to_the_next_and_outlives_them(command, project):
    output = project.home / "followed"
    with output.open("w") as file:
        follower = subprocess.Popen([COMMAND, "logs", "-f", "--json", "--config", project.config], stdout=file)

    def followed():
        return [json.loads(line) for line in output.read_text().split("\n")[:-1]]

    try:
        for count in (1, 2):
            command("ensure")
            wait_until(lambda count=count: sum(entry.get("n") == 1 for entry in followed()) == count)
            wait_until(lambda: "cortex: " in command("logs").stdout, what="a line of Cortex's")
            assert len(command("logs", "-n", 1).stdout.splitlines()) == 1
            command("stop")
        follower.send_signal(signal.SIGINT)
        assert follower.wait() == 0
    finally:
        follower.kill()
        follower.wait()
    assert len({json.dumps(entry) for entry in followed()}) == len(followed())
    assert "cortex: " in command("logs").stdout


@pytest.mark.slow
def test_the_queue_can_be_listed_and_dropped_with_and_without_a_daemon(command, project):
    project.binary.unlink()
    command("ensure")
    for subject in ("first", "second", "third"):
        triple = {"subject": subject, "predicate": "is", "object": "waiting"}
        assert project.http.post("/api/v1/triples", triple, headers={"Authorization": "hunter2"}).status == 202
    listing = command("queue", "list", "--json").stdout
    assert "hunter2" not in listing
    ids = [write["id"] for write in json.loads(listing)["writes"]]
    unknown = project.run("queue", "drop", str(ids[0]), "999")
    assert (unknown.returncode, "has the id 999" in unknown.stderr) == (1, True)
    assert command("queue", "drop", ids[0]).stdout == "Dropped 1 write.\n"

    command("stop")
    # With no daemon these set up logging for their whole process, so they get their own.
    _, row, summary = project.run("queue", "list", "--limit", "1").stdout.splitlines()
    assert row.split()[:2] == [str(ids[1]), "pending"]
    assert "POST /api/v1/triples" in row
    assert summary == "2 waiting, 0 rejected. Showing 1; see --limit."
    assert project.run("queue", "drop", "--pending").stdout == "Dropped 2 writes.\n"


@pytest.fixture
def downloads(tmp_path):
    folder = tmp_path / "downloads"
    folder.mkdir()
    with HTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.005]).start()
        yield folder, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.slow
def test_update_installs_with_no_daemon_and_replaces_under_one(command, invoke, project, downloads):
    folder, url = downloads
    project.binary.unlink()
    installed = project.run("update", standin.install(folder / "old", version="0.9.0"), "--json")
    assert {key: json.loads(installed.stdout)[key] for key in ("from", "to")} == {"from": None, "to": "0.9.0"}

    digest = hashlib.sha256(standin.install(folder / "new", version="0.9.2").read_bytes()).hexdigest()
    asset = {"name": asset_name(), "browser_download_url": f"{url}/new", "digest": f"sha256:{digest}"}
    (folder / "releases").mkdir()
    (folder / "releases" / "latest").write_text(json.dumps({"tag_name": "v0.9.2", "assets": [asset]}))
    project.configure(supervisor={"update": {"releaseUrl": url}})
    command("ensure")
    refused = invoke("update", f"{url}/new", "--sha256", "0" * 64, "--config", project.config)
    assert refused.exit_code == 1
    assert f"its SHA-256 is {digest}" in refused.stderr

    refused = invoke("update", folder / "releases" / "latest", "--config", project.config)
    assert refused.exit_code == 1
    assert "cannot run the new binary" in refused.stderr

    updated = command("update", "--latest")
    assert "Downloaded" in updated.stderr
    assert "0.9.2" in updated.stdout
    assert cortex_supervisor.status(project.config)["cortex"]["version"] == "0.9.2"
    assert not list(project.layout.scratch.glob("*"))

    def child_and_backups():
        return cortex_supervisor.status(project.config)["cortex"]["pid"], set(project.layout.rollback_copies.iterdir())

    before = child_and_backups()
    assert command("update", "--latest").stdout == "Cortex 0.9.2 is the latest release, and is already installed.\n"
    assert child_and_backups() == before


def test_update_removes_a_killed_download_and_spares_one_under_way(invoke, project):
    def folders_after_another_update():
        assert "no such file" in invoke("update", project.home / "missing", "--config", project.config).stderr
        return len(list(project.layout.scratch.glob("*")))

    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(30)
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/cortex"
        with subprocess.Popen([COMMAND, "update", url, "--sha256", "0" * 64, "--config", project.config]) as first:
            try:
                with silent.accept()[0]:
                    assert folders_after_another_update() == 1
                    first.kill()
                    first.wait()
            finally:
                first.kill()
    assert len(list(project.layout.scratch.glob("*"))) == 1
    assert folders_after_another_update() == 0
