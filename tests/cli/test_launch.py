import json
import os
import shlex
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import cortex_supervisor
from cortex_supervisor import client
from cortex_supervisor.launch import units
from cortex_supervisor.ownership.lock import sole_supervisor
from tests.support.daemon import COMMAND
from tests.support.net import wait_until


def daemons(project):
    return [one for one in psutil.process_iter(["cmdline"]) if str(project.config) in (one.info["cmdline"] or ())]


def cortex_starts(project):
    project.wait_for_state("running")
    return sum(line.startswith("start ") for line in project.trace)


@pytest.mark.slow
def test_twenty_at_once_give_one_daemon_and_one_cortex(project):
    command = [COMMAND, "ensure", "--config", project.config]
    callers = [subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) for _ in range(20)]
    for caller in callers:
        printed, said = caller.communicate()
        assert (printed, caller.returncode) == (f"{project.url}\n", 0), said
        assert all(line.startswith("waiting for the daemon: ") for line in said.splitlines())
    assert (len(daemons(project)), cortex_starts(project)) == (1, 1)


def test_the_daemon_keeps_nothing_of_its_callers(project, monkeypatch):
    monkeypatch.chdir(project.home)
    monkeypatch.setenv("CORTEX_SUPERVISOR_CONFIG", "settings.json5")
    monkeypatch.setenv("CORTEX_SUPERVISOR_CORTEX__DATA_DIR", "data")
    for name in ("NOTIFY_SOCKET", "LISTEN_FDS", "WATCHDOG_USEC"):
        monkeypatch.setenv(name, "1")
    reader, writer = os.pipe()
    os.set_inheritable(writer, True)
    children = psutil.Process().children()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    try:
        assert cortex_supervisor.ensure() == project.url
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    os.close(writer)
    with os.fdopen(reader) as pipe:
        assert pipe.read() == ""
    assert set(psutil.Process().children()) <= set(children)
    daemon = psutil.Process(cortex_supervisor.status()["pid"])
    assert os.getsid(daemon.pid) != os.getsid(0)
    assert daemon.cwd() == "/"
    assert not {"NOTIFY_SOCKET", "LISTEN_FDS", "WATCHDOG_USEC"} & daemon.environ().keys()
    assert json.loads(project.layout.log.read_text().splitlines()[0])["event"]
    daemon.terminate()
    wait_until(lambda: not project.layout.contact.exists(), what="a clean stop")


def test_a_failed_start_gives_the_daemons_reason_and_exit_code(invoke, project):
    project.configure(supervisor={"holdms": 1})
    result = invoke("exec", "--config", project.config, "--timeout", 600, "--", "/nonexistent")
    assert (result.exit_code, result.stdout) == (78, "")
    assert "supervisor.holdms: unknown key; did you mean holdMs?" in result.stderr


def test_a_port_that_a_stranger_holds_is_named(project, scripted):
    project.configure(cortex={"port": scripted.server_port})
    with pytest.raises(cortex_supervisor.SupervisorError, match=str(scripted.server_port)) as failure:
        cortex_supervisor.ensure(project.config)
    assert failure.value.exit_code == 78


def test_a_daemon_that_crashes_at_start_has_its_traceback_shown(project, monkeypatch):
    (project.home / "uvloop.py").write_text("raise ImportError('built for another Python')")
    monkeypatch.setenv("PYTHONPATH", str(project.home))
    with pytest.raises(cortex_supervisor.SupervisorError, match=r"(?s)ended before it served.*for another Python"):
        cortex_supervisor.ensure(project.config)


@pytest.mark.slow
def test_a_daemon_that_is_stopping_or_was_killed_is_replaced(project):
    cortex_supervisor.ensure(project.config)
    project.wait_for_state("running")
    project.fault({"path": "/api/v1/flush", "gate": "flush"})
    first = client.connect(project.layout)
    first.post("stop")
    with pytest.raises(cortex_supervisor.SupervisorError, match="is still stopping"):
        cortex_supervisor.ensure(project.config, timeout=0.1)

    with ThreadPoolExecutor() as pool:
        url = pool.submit(cortex_supervisor.ensure, project.config)
        project.open_gate("flush")
        assert url.result() == project.url
    second = cortex_supervisor.status(project.config)
    assert (second["pid"] != first.status["pid"], second["stopping"]) == (True, False)

    os.kill(second["pid"], signal.SIGKILL)
    wait_until(lambda: not daemons(project))
    assert cortex_supervisor.ensure(project.config) == project.url
    assert cortex_supervisor.status(project.config)["pid"] != second["pid"]


def test_a_supervisor_that_holds_the_folder_without_serving_is_waited_out(project):
    with ThreadPoolExecutor() as pool:
        with sole_supervisor(project.layout):
            url = pool.submit(cortex_supervisor.ensure, project.config)
            with pytest.raises(cortex_supervisor.SupervisorError, match="cannot be reached"):
                cortex_supervisor.ensure(project.config, timeout=0.1)
        assert url.result() == project.url


def test_a_daemon_that_is_not_ready_is_waited_for(scripted):
    readiness = iter([False, False, True])
    scripted.answers["/_supervisor/status"] = lambda _: (200, scripted.status | {"ready": next(readiness)})
    assert cortex_supervisor.ensure() == scripted.url
    assert len(scripted.requests) == 3


def test_exec_becomes_the_command_with_the_address_set(scripted):
    script = 'echo $$ $CORTEX_URL $CORTEX_HOST $CORTEX_PORT "$0"; kill -PIPE $$'
    with subprocess.Popen([COMMAND, "exec", "sh", "-c", script, "--json"], stdout=subprocess.PIPE, text=True) as run:
        assert run.stdout.read() == f"{run.pid} {scripted.url} 127.0.0.1 {scripted.server_port} --json\n"
    assert run.returncode == -signal.SIGPIPE


@pytest.mark.parametrize(("name", "code"), [("/nonexistent", 127), ("/", 126)])
def test_exec_fails_as_a_shell_would(scripted, name, code):
    done = subprocess.run([COMMAND, "exec", "--", name], capture_output=True, text=True)
    assert done.returncode == code
    assert done.stderr.startswith(f"cannot run {name}: ")


class Systemd:
    """A systemctl that notes its arguments and runs a script. It is alone on PATH, so the real one is out of reach."""

    def __init__(self, project, monkeypatch):
        self.project = project
        self.log = project.home / "systemctl.log"
        self.log.touch()
        monkeypatch.setenv("PATH", str(project.binary.parent))

    def install(self, folder, data_dir, on_start):
        folder.mkdir(parents=True)
        (folder / units.UNIT).write_text(f"[Unit]\r\nX-DataDir={data_dir}/\r\n")
        program = self.project.binary.with_name("systemctl")
        program.write_text(f'#!/bin/sh\necho "$@" >> {shlex.quote(str(self.log))}\n{on_start}\n')
        program.chmod(0o755)

    @property
    def calls(self):
        return self.log.read_text().splitlines()


@pytest.fixture
def systemd(project, monkeypatch):
    return Systemd(project, monkeypatch)


def test_five_launches_under_systemd_leave_its_one_daemon_alone(project, systemd, own_home):
    run = shlex.join([COMMAND, "run", "--config", str(project.config)])
    active = shlex.quote(str(project.home / "active"))
    start = f"[ -e {active} ] || {{ : > {active}; {run} > /dev/null 2>&1 & }}"
    systemd.install(own_home / ".config/systemd/user", project.layout.data, start)
    assert cortex_supervisor.ensure(project.config) == project.url
    calls, [daemon] = systemd.calls, daemons(project)
    assert set(calls) == {"--user start cortex-supervisor.service"}
    assert "run" in daemon.cmdline()

    assert [cortex_supervisor.ensure(project.config) for _ in range(5)] == [project.url] * 5
    assert (systemd.calls, daemons(project), cortex_starts(project)) == (calls, [daemon], 1)


@pytest.mark.parametrize("scope", ["", "--user "])
def test_a_unit_that_fails_is_reported_and_nothing_is_started_in_its_place(invoke, project, systemd, tmp_path, scope):
    folder = tmp_path / "xdg/systemd/user" if scope else units.SYSTEM_UNITS
    systemd.install(folder, project.layout.data, "echo Job failed >&2; exit 1")
    result = invoke("ensure", "--config", project.config, env={"XDG_CONFIG_HOME": str(tmp_path / "xdg")})
    assert (result.exit_code, systemd.calls[0]) == (1, f"{scope}start cortex-supervisor.service")
    assert "Job failed" in result.stderr
    assert f"journalctl {scope}-u" in result.stderr
    assert f"service uninstall {scope}".strip() + "`" in result.stderr
    assert not project.layout.data.exists()


def test_a_caller_who_may_not_start_the_system_unit_waits_while_systemd_does(project, systemd):
    run = shlex.join([COMMAND, "run", "--config", str(project.config)])
    once = shlex.quote(str(project.home / "started"))
    by_systemd = f"[ -e {once} ] || {{ : > {once}; {run} > /dev/null 2>&1 & }}"
    script = f'[ "$1" = start ] && exit 4; echo activating; {by_systemd}'
    systemd.install(units.SYSTEM_UNITS, project.layout.data, script)
    assert cortex_supervisor.ensure(project.config) == project.url
    assert "is-active cortex-supervisor.service" in systemd.calls


def test_a_unit_for_another_data_folder_is_left_alone(project, systemd):
    systemd.install(units.SYSTEM_UNITS, f"{project.layout.data}-2", "exit 1")
    assert (cortex_supervisor.ensure(project.config), systemd.calls) == (project.url, [])
