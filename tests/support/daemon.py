"""The real command, run as a daemon in a temporary home."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil

from cortex_supervisor.layout import Layout
from tests import standin
from tests.support.net import Http, free_port, wait_until

COMMAND = str(Path(sys.executable).with_name("cortex-supervisor"))

# Short pauses, so that tests are quick; long limits, so that a busy machine is never taken for a fault.
_QUICK = {
    "cortex": {"resilience": {"retryDelayMs": 10}},
    "supervisor": {
        "holdMs": 15_000,
        "restart": {"backoffMs": 50},
        "health": {"intervalMs": 200},
    },
}


def merged(base, changes):
    both = {key: merged(base[key], value) for key, value in changes.items() if _are_sections(base.get(key), value)}
    return base | changes | both


def _are_sections(*values):
    return all(isinstance(value, dict) for value in values)


class Daemon:
    """One installation: a home, a settings file, a binary and free ports. It can be started any number of times.

    `binary` is a real Cortex, or None for the stand-in with the environment `standin_env`, or False for none at all.
    `cortex` and `supervisor` are merged into those blocks of the settings. With `quick` false, the rest are defaults.
    With `hidden`, `upstreamPort` is unset, so `upstream` does not reach Cortex.
    """

    def __init__(self, home, binary=None, *, cortex=None, supervisor=None, standin_env=None, quick=True, hidden=False):
        self.home = Path(home)
        self.home.mkdir(parents=True, exist_ok=True)
        self.layout = Layout(self.home / "data")
        self.config = self.home / "settings.json5"
        self.log_path = self.home / "daemon.out"
        self.trace_path = self.home / "standin.trace"
        self.binary = self.home / "bin" / "aingle-cortex"
        self.port, self.upstream_port, self.spare_port = free_port(), free_port(), free_port()
        self.http = Http(self.port)
        self.upstream = Http.roaming(self.upstream_port)
        self.process = None
        self._started = []
        theirs = ("CORTEX_SUPERVISOR_", "MAYROS_", "AINGLE_", "XDG_", "NOTIFY_", "LISTEN_", "WATCHDOG_")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(theirs)}
        self.env |= {"HOME": str(self.home), "STANDIN_TRACE": str(self.trace_path)}
        self.settings = merged(
            _QUICK if quick else {},
            {
                "cortex": {"port": self.port, "dataDir": str(self.layout.data), "binaryPath": str(self.binary)},
                "supervisor": {"upstreamPort": self.upstream_port, "sparePort": self.spare_port},
            },
        )
        if hidden:
            socket.create_server(("127.0.0.1", 19092)).close()  # It would attach to a Cortex that runs there.
            del self.settings["supervisor"]["upstreamPort"]
        self.configure(cortex=cortex, supervisor=supervisor)
        if binary is not False:
            self.install(binary, standin_env)

    def configure(self, *, cortex=None, supervisor=None):
        self.settings = merged(self.settings, {"cortex": cortex or {}, "supervisor": supervisor or {}})
        self.config.write_text(json.dumps(self.settings, indent=2))

    def install(self, binary=None, standin_env=None):
        """Swaps the file at `binaryPath` in one step."""
        draft = self.binary.with_name("draft")
        draft.parent.mkdir(exist_ok=True)
        if binary:
            draft.symlink_to(binary)
        else:
            standin.install(draft, env=standin_env or {})
        draft.replace(self.binary)

    # The daemon

    def spawn(self, *, env=None, prefix=(), **options):
        """Starts `run` in a session of its own, without waiting for it."""
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(
                [*prefix, COMMAND, "run", "--config", self.config],
                env=self.env | (env or {}),
                cwd=self.home,
                start_new_session=True,
                **{"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log} | options,
            )
        self._started.append(self.process)
        return self

    def start(self, state="running", **options):
        self.spawn(**options)
        self.wait_for_state(state)
        return self

    def stop(self):
        self.process.terminate()
        assert self.process.wait(timeout=60) == 0, self.log

    def kill(self):
        self.process.kill()
        self.process.wait()

    def run(self, *arguments, timeout=90, env=None):
        """Another command of the same installation, run to its end."""
        words = 2 if arguments[0] in ("queue", "service") else 1
        command = [COMMAND, *arguments[:words], "--config", self.config, *arguments[words:]]
        return subprocess.run(
            command, env=self.env | (env or {}), cwd=self.home, capture_output=True, text=True, timeout=timeout
        )

    def control(self, method, route, json=None):
        """A route under /_supervisor/ that needs the token. Much quicker than a command."""
        token = self.contact["token"]
        body = {} if json is None else {"json": json}
        http = Http(self.http.port, self.http.host, timeout=90)
        return http.request(method, f"/_supervisor/{route}", headers={"Authorization": f"Bearer {token}"}, **body)

    @property
    def contact(self):
        return json.loads(self.layout.contact.read_text())

    @property
    def log(self):
        return self.log_path.read_text(errors="replace") if self.log_path.exists() else ""

    # Its state

    def status(self):
        return self.http.get("/_supervisor/status").json

    def reasons(self):
        return {reason["code"] for reason in self.status()["reasons"]}

    def record(self, kind=None):
        """Incidents, less the marks of slow requests and mere freezes, which a busy machine leaves at any time."""
        frozen = "the daemon was frozen, or starved of CPU or memory"
        told = [
            each for each in self.status()["incidents"] if each["kind"] != "requests" and each.get("cause") != frozen
        ]
        return [each for each in told if kind in (None, each["kind"])]

    def incidents(self, kind):
        return [incident["message"] for incident in self.record(kind)]

    def wait_for(self, condition, what="", timeout=30):
        """Waits for a status document that meets `condition`, and returns it."""
        seen = None

        def met():
            nonlocal seen
            assert self.process is None or self.process.poll() is None, f"exit code {self.process.returncode}"
            with contextlib.suppress(ConnectionError):
                seen = self.status()
                return condition(seen) and seen

        try:
            return wait_until(met, timeout=timeout, what=what or "a status")
        except AssertionError as error:
            raise AssertionError(f"{error}\nstatus: {seen}\nlog:\n{self.log[-4000:]}") from None

    def wait_for_state(self, state):
        return self.wait_for(lambda status: status["cortex"]["state"] == state, f"the state {state}")

    def wait_until_delivered(self, timeout=30):
        """Until Cortex runs, and has been sent all that was queued or that it had lost."""
        self.wait_for_state("running")
        strict = {"X-Cortex-Fallback": "off"}
        for path in ("/api/v1/dag/stats", "/api/v1/memory/stats", "/api/v1/proofs/stats"):
            wait_until(lambda path=path: self.http.get(path, headers=strict).status < 500, timeout=timeout, what=path)
        return self.wait_for(lambda status: not status["journal"]["pending"], "an empty queue", timeout)

    # Its child

    @property
    def child_pid(self):
        return self.status()["cortex"]["pid"]

    def signal_child(self, number=signal.SIGKILL):
        """Signals the running child, and waits for the next one to run."""
        pid = self.wait_for_state("running")["cortex"]["pid"]
        os.kill(pid, number)
        return self.wait_for_another_child(pid)

    def wait_for_another_child(self, pid):
        def replaced(status):
            return status["cortex"]["state"] == "running" and status["cortex"]["pid"] not in (pid, None)

        return self.wait_for(replaced, f"a child other than {pid}")

    def children(self):
        """Every live Cortex on this data folder, whoever started it."""
        return self._processes_naming(self.layout.database)

    def fault(self, *rules):
        """Replaces the stand-in's rules."""
        assert self.upstream.post("/_standin/faults", list(rules)).status < 300

    def open_gate(self, name):
        assert self.upstream.post(f"/_standin/open/{name}").status < 300

    def received(self, path, method=None):
        """The requests that the present stand-in got for this path, whatever their query."""
        requests = self.upstream.get("/_standin/requests").json
        return [each for each in requests if each["target"].split("?")[0] == path and method in (None, each["method"])]

    @property
    def trace(self):
        """Starts, requests and signals of every stand-in so far."""
        return self.trace_path.read_text().splitlines() if self.trace_path.exists() else []

    def close(self):
        """Ends what was started for this installation, detached daemons and orphans included."""
        for process in self._started:
            process.kill()
            process.wait()
        for path in (self.config, self.layout.database):
            for process in self._processes_naming(path):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()

    def _processes_naming(self, path):
        found = psutil.process_iter(["cmdline"])
        return [process for process in found if str(path) in (process.info["cmdline"] or ())]
