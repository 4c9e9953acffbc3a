"""Runs as root inside the guest that test-systemd boots, and tries each kind of unit with the real Cortex."""

import http.client
import itertools
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

PYTHON = sys.argv[1]
UNIT = "cortex-supervisor.service"
SOCKET = "cortex-supervisor.socket"
HOME = Path("/home/agent")
CORTEX = Path("/usr/local/bin/aingle-cortex")
PROGRAM = [PYTHON, "-m", "cortex_supervisor"]
AS_AGENT = ["setpriv", "--reuid=agent", "--regid=agent", "--init-groups", "env", f"HOME={HOME}"]
AS_AGENT += ["XDG_RUNTIME_DIR=/run/user/1000"]


def run(*command: str, check: bool = True) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=600)
    assert not (check and done.returncode), f"{shlex.join(command)} exited with {done.returncode}:\n{done.stdout}"
    return done


def ask(method: str, path: str, document: object = None, port: int = 19090) -> tuple[int, Any]:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
    try:
        body = None if document is None else json.dumps(document)
        strict = {"X-Cortex-Fallback": "off"} if method == "GET" or path.endswith("recall") else {}
        connection.request(method, path, body, {"Content-Type": "application/json", **strict})
        answer = connection.getresponse()
        return answer.status, json.loads(answer.read())
    finally:
        connection.close()


def ask_as_nobody(path: str) -> int:
    os.seteuid(65534)
    try:
        return ask("GET", path)[0]
    finally:
        os.seteuid(0)


def status() -> Any:
    return ask("GET", "/_supervisor/status")[1]


def wait_for(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 300
    while time.monotonic() < deadline:
        with suppress(ConnectionError):
            if condition():
                return
        time.sleep(0.2)
    raise AssertionError(f"waited in vain for {what}")


class Trial:
    """One kind of unit, from its installation to its removal."""

    def __init__(self, name: str, *, user: bool, socket: bool, data: Path | None) -> None:
        self.name, self.user, self.socket = name, user, socket
        self.systemctl = [*AS_AGENT, "systemctl", "--user"] if user else ["systemctl"]
        self.service = [*(AS_AGENT if user else ["env", "SUDO_USER=agent"]), *PROGRAM, "service"]
        self.scope = ["--user"] * user
        self.folder = HOME / ".config/systemd/user" if user else Path("/etc/systemd/system")
        self.data = data or HOME / ".mayros/cortex-data"
        self.config = HOME / '50% of "$USER".json5'
        self.settings: dict[str, Any] = {"dataDir": str(data)} if data else {}
        self.triples: list[str] = []
        self.memories: list[str] = []
        self.numbers = itertools.count()

    def walk(self) -> None:
        for step in (
            self.install_and_start_degraded,
            self.cortex_arrives,
            self.others_are_kept_out,
            self.kill_the_child,
            self.kill_the_daemon,
            self.reload,
            *([self.restart_under_load] if self.socket else []),
            self.upgrade_under_load,
            *([self.a_second_service] if self.user else []),
            self.stop_and_start,
            *([] if self.socket else [self.ensure]),
            *([self.freeze_the_daemon] if self.user else []),
            self.bad_settings,
            self.uninstall,
        ):
            print(f"ok  {self.name}: {step()}")

    def install_and_start_degraded(self) -> str:
        self.configure()
        CORTEX.chmod(0o644)
        printed = run(
            *self.service, "install", *self.scope, "--config", str(self.config), *["--socket"] * self.socket
        ).stdout
        assert "note:" not in printed, printed
        assert ("accounts:" in printed) is not self.user, printed
        for command in (shlex.split(line) for line in printed.splitlines() if line.startswith("  ")):
            if command[0] != "loginctl":
                run(*(command[1:] if command[0] == "sudo" else AS_AGENT + command))
        self.control("stop", UNIT)
        (self.folder / "dependant.service").write_text(
            f"[Unit]\nRequires={UNIT}\nAfter={UNIT}\n[Service]\nType=oneshot\n"
            f'ExecStart=:"{PYTHON.replace("%", "%%")}" -m cortex_supervisor healthcheck '
            "--url http://127.0.0.1:19090/health --expected-status degraded --wait 30\n"
        )
        self.control("daemon-reload")
        self.control("start", "dependant.service")
        assert (said := self.show("StatusText")).startswith("degraded: There is no Cortex"), said
        assert Path(f"/proc/{self.show('MainPID')}").stat().st_uid == 1000
        assert self.write() == 202
        return "with no Cortex, the service starts as its user, is degraded, queues a write, and a dependant starts"

    def cortex_arrives(self) -> str:
        CORTEX.chmod(0o755)
        wait_for("a healthy status line", lambda: self.show("StatusText") == "healthy")
        child = Path(f"/proc/{status()['cortex']['pid']}")
        environment = (child / "environ").read_text()
        assert not any(name in environment for name in ("NOTIFY_SOCKET", "LISTEN_", "WATCHDOG_")), environment
        assert "Seccomp:\t2" in (child / "status").read_text()
        return f"Cortex {status()['cortex']['version']} runs under the hardening; {self.everything_is_stored()}"

    def others_are_kept_out(self) -> str:
        cortex = status()["cortex"]
        assert cortex["openBecause"] is None, cortex
        assert not Path(f"/proc/{cortex['pid']}/ns/net").samefile("/proc/self/ns/net")
        assert (ask_as_nobody("/api/v1/triples"), ask_as_nobody("/health")) == (403, 200)
        self.configure(accounts=["nobody"])
        self.control("reload", UNIT)
        assert ask_as_nobody("/api/v1/triples") == 200
        self.configure()
        self.control("reload", UNIT)
        return "Cortex has a network of its own, and another account gets 403 until `accounts` names it"

    def kill_the_child(self) -> str:
        before = status()
        self.write_some()
        os.kill(before["cortex"]["pid"], signal.SIGKILL)
        wait_for("another child", lambda: status()["cortex"]["pid"] not in (None, before["cortex"]["pid"]))
        stored = self.everything_is_stored()
        assert int(self.show("MainPID")) == before["pid"]
        return f"after SIGKILL of Cortex the same daemon starts another; {stored}"

    def kill_the_daemon(self) -> str:
        before = status()
        self.write_some()
        os.kill(before["pid"], signal.SIGKILL)
        wait_for("another daemon", lambda: status()["pid"] != before["pid"])
        stored = self.everything_is_stored()
        assert cortex_processes() == [status()["cortex"]["pid"]] != [before["cortex"]["pid"]]
        return f"after SIGKILL of the daemon systemd starts another, with one Cortex; {stored}"

    def reload(self) -> str:
        pid = status()["pid"]
        with self.load() as answers:
            self.configure(journal={"maxWrites": 12345})
            self.control("reload", UNIT)
            assert status()["journal"]["limit"] == 12345
            self.configure(holdms=1)
            assert run(*self.systemctl, "reload", UNIT, check=False).returncode
        self.configure()
        wait_for("the reason in the journal", lambda: "holdms: unknown key" in run("journalctl", "-n", "200").stdout)
        assert (status()["pid"], status()["journal"]["limit"], self.show("ActiveState")) == (pid, 12345, "active")
        return f"reload applies a good file and refuses a bad one; all {len(answers)} requests meanwhile succeed"

    def restart_under_load(self) -> str:
        pid = status()["pid"]
        with self.load() as answers:
            self.control("restart", UNIT)
        assert status()["pid"] != pid
        return f"all {len(answers)} requests across a restart succeed; {self.everything_is_stored()}"

    def upgrade_under_load(self) -> str:
        [package] = Path(PYTHON).parents[1].glob("lib/*/site-packages/cortex_supervisor/__init__.py")
        source, before, restarts = package.read_text(), status(), self.show("NRestarts")
        restart = [*AS_AGENT, *PROGRAM, "restart", "--daemon", "--config", str(self.config)]
        with self.load() as answers:
            if self.user:
                package.write_text(f"{source}\nimport sys\nassert 'run' not in sys.argv, 'half installed'\n")
                assert "half installed" in run(*restart, check=False).stdout
                assert status()["cortex"]["pid"] == before["cortex"]["pid"]
            package.write_text(f"{source}\n__version__ = '{before['version']}.1'\n")
            run(*restart)
        assert status()["cortex"]["openBecause"] is None
        assert (status()["version"], status()["pid"]) == (f"{before['version']}.1", before["pid"])
        wait_for("a healthy status line", lambda: self.show("StatusText") == "healthy")
        unit = [self.show(name) for name in ("MainPID", "NRestarts", "ActiveState", "WatchdogUSec")]
        assert unit == [str(before["pid"]), restarts, "active", "30s"], unit
        return f"all {len(answers)} requests across `restart --daemon` succeed; {self.everything_is_stored()}"

    def a_second_service(self) -> str:
        config, unit, port = HOME / "work.json5", "cortex-supervisor-work.service", 29090
        config.write_text(json.dumps({"cortex": {"dataDir": "work", "port": port}}))
        install = [*self.service, "install", *self.scope, "--config", str(config)]
        assert "--name" in run(*install, check=False).stdout
        run(*install, "--name", "work")
        self.control("daemon-reload")
        self.control("enable", unit)
        run(*AS_AGENT, *PROGRAM, "ensure", "--timeout", "500", "--config", str(config))
        assert int(self.show("MainPID", unit)) == ask("GET", "/_supervisor/status", port=port)[1]["pid"]
        wait_for("its Cortex", lambda: ask("GET", "/api/v1/triples", port=port)[0] == 200)
        assert ask("GET", "/api/v1/triples", port=port)[1]["triples"] == []
        run(*self.service, "uninstall", *self.scope, "--name", "work")
        assert (self.show("LoadState", unit), cortex_processes()) == ("not-found", [status()["cortex"]["pid"]])
        return "a named unit has a Cortex of its own, `ensure` starts it, and `service uninstall` removes it alone"

    def stop_and_start(self) -> str:
        self.write_some()
        self.control("stop", UNIT)
        assert (self.show("Result"), self.show("ExecMainStatus"), cortex_processes()) == ("success", "0", [])
        # With the journal gone, whatever comes back was saved by Cortex during the stop.
        shutil.rmtree(self.data / "supervisor")
        if not self.socket:
            self.control("start", UNIT)
        how = "a connection starts it again" if self.socket else "started again"
        return f"a stop exits 0 and leaves no Cortex; {how} without its journal, {self.everything_is_stored()}"

    def ensure(self) -> str:
        self.control("stop", UNIT)
        if not self.user:  # Its user may not start it, but can wait for it.
            self.control("start", "--no-block", UNIT)
        command = [*AS_AGENT, *PROGRAM, "ensure", "--timeout", "500", "--config", str(self.config)]
        callers = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(5)]
        assert {caller.communicate(timeout=600)[0] for caller in callers} == {"http://127.0.0.1:19090\n"}
        self.everything_is_stored()
        assert (int(self.show("MainPID")), self.show("NRestarts")) == (status()["pid"], "0")
        assert len(cortex_processes()) == 1
        return "five `ensure` at once use the unit: one daemon, one Cortex, no restart"

    def freeze_the_daemon(self) -> str:
        pid = status()["pid"]
        self.write_some()
        os.kill(pid, signal.SIGSTOP)
        wait_for("the watchdog", lambda: int(self.show("MainPID")) not in (0, pid))
        return f"the watchdog replaces a frozen daemon; {self.everything_is_stored()}"

    def bad_settings(self) -> str:
        self.control("stop", *([SOCKET] if self.socket else []), UNIT)
        self.configure(holdms=1)
        assert run(*self.systemctl, "start", UNIT, check=False).returncode
        assert (self.show("ActiveState"), self.show("ExecMainStatus")) == ("failed", "78")
        return "bad settings exit 78, and systemd does not try again"

    def uninstall(self) -> str:
        (self.folder / "dependant.service").unlink()
        self.control("reset-failed")
        printed = run(*self.service, "uninstall", *self.scope).stdout
        assert "note:" not in printed, printed
        assert (self.show("LoadState"), list(self.folder.rglob("cortex-supervisor*"))) == ("not-found", [])
        assert (self.data / "graph.sled").exists()
        return "`service uninstall` leaves no unit and no link, and keeps the data"

    def configure(self, **supervisor: object) -> None:
        self.config.write_text(json.dumps({"cortex": self.settings, "supervisor": supervisor}))

    def control(self, *arguments: str) -> str:
        return run(*self.systemctl, *arguments).stdout.strip()

    def show(self, name: str, unit: str = UNIT) -> str:
        return self.control("show", "--value", "--property", name, unit)

    def write(self) -> int:
        name = f"{self.name} {next(self.numbers)}"
        code, _ = ask("POST", "/api/v1/triples", {"subject": "test:it", "predicate": "test:is", "object": name})
        if code in (201, 202):
            self.triples.append(name)
        return code

    def write_some(self) -> None:
        for _ in range(10):
            name = f"{self.name} {next(self.numbers)}"
            assert ask("POST", "/api/v1/memory/remember", {"entry_type": "note", "data": name})[0] == 201
            self.memories.append(name)
            assert self.write() == 201

    def everything_is_stored(self) -> str:
        triples, recall = "/api/v1/triples?predicate=test:is&limit=100000", "/api/v1/memory/recall"
        wait_for("health", lambda: status()["status"] == "healthy")
        wait_for("true answers", lambda: ask("GET", triples)[0] == ask("POST", recall, {})[0] == 200)
        assert sorted(each["object"] for each in ask("GET", triples)[1]["triples"]) == sorted(self.triples)
        assert sorted(each["data"] for each in ask("POST", recall, {})[1]) == sorted(self.memories)
        return f"{len(self.triples)} triples and {len(self.memories)} memories are there, each once"

    @contextmanager
    def load(self) -> Iterator[list[object]]:
        """Two clients that write all the while, and never resend."""
        answers: list[object] = []
        done = threading.Event()

        def client() -> None:
            while not done.wait(0.05):
                try:
                    answers.append(self.write())
                except Exception as error:
                    answers.append(repr(error))

        clients = [threading.Thread(target=client) for _ in range(2)]
        for thread in clients:
            thread.start()
        try:
            yield answers
        finally:
            done.set()
            for thread in clients:
                thread.join()
        assert answers and set(answers) <= {201, 202}, answers


def cortex_processes() -> list[int]:
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if b"--db" in (process / "cmdline").read_bytes().split(b"\0"):
                found.append(int(process.name))
    return found


def main() -> None:
    print(run("systemctl", "--version").stdout.splitlines()[0], "on", run("systemd-detect-virt").stdout.strip())
    outside_home = Path('/srv/the 5% "$graph" \\ data')
    outside_home.mkdir()
    shutil.chown(outside_home, "agent", "agent")
    try:
        run("loginctl", "enable-linger", "agent")
        run("systemctl", "start", "user@1000.service")
        Trial("user unit", user=True, socket=False, data=HOME / "graph data").walk()
        Trial("system unit", user=False, socket=False, data=None).walk()
        Trial("socket unit", user=False, socket=True, data=outside_home).walk()
    except Exception:
        print(run("journalctl", "--no-pager", "-n", "80").stdout)
        raise
    print("All passed.")


if __name__ == "__main__":
    main()
