"""What the faults strike: a supervised Cortex, or a bare one that is simply started again.

A fault is a method that takes a random generator. It returns False if there was nothing to strike.
"""

import contextlib
import shutil
import signal
import subprocess
import threading
import time
from collections import Counter
from http.client import HTTPException
from types import MappingProxyType

import psutil

from cortex_supervisor.backup.records import reading
from tests.chaos.clients import VANDAL
from tests.support.archive import query
from tests.support.backup import spawn
from tests.support.binaries import BareCortex, real_cortex
from tests.support.daemon import Daemon
from tests.support.net import Http, wait_until

PATIENCE = 180
VERSION, PANICKING_VERSION = "0.9.1", "0.6.3"
# So that there are snapshots, stale or half written, for a new Cortex to start from.
_CORTEX_ARGUMENTS = ("--flush-interval", "1")
# Limits so short that a pause of a second brings on 202s, 504s and open breakers.
_IMPATIENT = {
    "cortex": {"resilience": {"timeoutMs": 700, "circuitResetMs": 200}},
    "supervisor": {
        "holdMs": 150,
        "extraArgs": _CORTEX_ARGUMENTS,
        "restart": {"maxAttempts": 1_000_000, "backoffMs": 5, "stableMs": 100},
        "health": {"intervalMs": 100, "timeoutMs": 500, "failures": 3, "startTimeoutMs": 2500},
        "stop": {"drainMs": 2000, "killMs": 2000},
    },
}
_LONGEST_FREEZE = 1.2


class Supervised:
    FAULTS = MappingProxyType(
        {
            "kill_child": 26,
            "kill_child_with_answers_unread": 8,
            "kill_daemon": 4,
            "kill_daemon_with_answers_unread": 7,
            "kill_both": 8,
            "freeze_child": 8,
            "freeze_child_for_good": 4,
            "freeze_daemon": 5,
            "freeze_both": 5,
            "terminate_daemon": 6,
            "restart": 9,
            "update": 9,
            "update_to_a_bad_binary": 4,
            "kill_daemon_in_an_update": 6,
            "restore": 9,
            "purge": 7,
        }
    )

    def __init__(self, folder, impatient):
        self.problems = []
        self.orders = Counter()
        self.damages = Counter()
        self._good, self._bad = real_cortex(VERSION), real_cortex(PANICKING_VERSION)
        self._daemon = daemon = Daemon(folder, False, quick=impatient, hidden=True, **(_IMPATIENT if impatient else {}))
        daemon.binary.parent.mkdir()
        shutil.copy(self._good, daemon.binary)
        self.data = daemon.layout.data
        self.http = Http(daemon.port, timeout=PATIENCE)
        self._expected_exits = set()
        self._ordering = []
        self._rejected = set()
        self._undo = None
        self.vandalise = None
        self._closed = threading.Event()

    def start(self):
        self._daemon.start()
        threading.Thread(target=self._restart_when_given_up, daemon=True).start()

    def _restart_when_given_up(self):
        """As an owner would. After four crashes in a row, the daemon otherwise waits five minutes."""
        while not self._closed.wait(0.5):
            with contextlib.suppress(OSError, HTTPException):
                if "attempts are used up" in str(self._daemon.status().get("reasons")):
                    self.orders["restart, once the daemon had given up"] += 1
                    self._daemon.control("POST", "restart")

    def stop(self):
        self._daemon.stop()

    def close(self):
        self._closed.set()
        self._daemon.close()
        if "Traceback" in self._daemon.log:
            self.problems.append(f"there is a traceback in {self._daemon.log_path}")

    def state(self):
        """Also starts the daemon again if it has ended, as a service manager would."""
        daemon = self._daemon
        if (code := daemon.process.poll()) is not None:
            if code not in self._expected_exits:
                self.problems.append(f"the daemon exited with {code}:\n{daemon.log[-600:]}")
            self._expected_exits = set()
            daemon.spawn()
        try:
            status = daemon.status()
            return "daemon stopping" if status["stopping"] else status["cortex"]["state"]
        except (OSError, HTTPException, KeyError):
            return "no daemon"

    def wait_for_a_child(self):
        wait_until(lambda: self.state() != "no daemon" and self._children(), timeout=PATIENCE, what="a child")

    def wait_for_an_order(self):
        """Until a restart or update is holding requests. False if none is under way."""
        return self._wait_during_orders(lambda: self.state() in ("stopping", "updating"))

    def wait_until_serving(self):
        def serving():
            if self.state() != "running" or self._expected_exits or self._is_ordering():
                return False
            return any(_is_awake(child) for child in self._children())

        wait_until(serving, timeout=PATIENCE, what="Cortex to be served again")

    def settle(self):
        self._finish_purge_and_undo()
        status = self._daemon.wait_until_delivered(PATIENCE)
        if status["cortex"]["version"] != VERSION or not status["cortex"]["owned"]:
            self.problems.append(f"the daemon does not own a Cortex {VERSION}: {status['cortex']}")
        for write in self._daemon.control("GET", "queue?limit=10000").json["writes"]:
            if write["state"] == "rejected" and write["id"] not in self._rejected:
                self._rejected.add(write["id"])
                self.problems.append(f"an acknowledged write was rejected: {write}")

    def history(self):
        self._daemon.wait_for(lambda status: status["archive"]["state"] == "ready", "a filled archive", PATIENCE)
        shown = self._daemon.run("history", "--json", timeout=600)
        assert shown.returncode == 0, shown.stderr
        return shown.stdout

    @property
    def rejected(self):
        return len(self._rejected)

    def kill_child(self, random):
        return _signal(self._children(), signal.SIGKILL)

    def kill_daemon(self, random):
        self._expected_exits.add(-signal.SIGKILL)
        self._daemon.kill()
        return True

    def kill_child_with_answers_unread(self, random):
        struck = self._leave_answers_unread() and self.kill_child(random)
        _signal(self._daemons(), signal.SIGCONT)
        return struck

    def kill_daemon_with_answers_unread(self, random):
        return self._leave_answers_unread() and self.kill_daemon(random)

    def kill_both(self, random):
        if not (children := self._children()):
            return False
        # Frozen first, so that neither can react to the other's death.
        _signal([*self._daemons(), *children], signal.SIGSTOP)
        _signal(children, signal.SIGKILL)
        return self.kill_daemon(random)

    def freeze_child(self, random):
        return _freeze(self._children(), random)

    def freeze_child_for_good(self, random):
        return _signal(self._children(), signal.SIGSTOP)

    def freeze_daemon(self, random):
        return _freeze(self._daemons(), random)

    def freeze_both(self, random):
        children = self._children()
        return bool(children) and _freeze([*children, *self._daemons()], random)

    def terminate_daemon(self, random):
        # It has no handler for the first moments of its start and the last of its exit.
        self._expected_exits |= {0, -signal.SIGTERM}
        return _signal(self._daemons(), signal.SIGTERM)

    def restart(self, random):
        return self._order("restart", "restart")

    def update(self, random):
        return self._order(f"update to {VERSION}", "update", {"candidate": str(self._good)})

    def restore(self, random):
        """A client does harm, and the daemon is given the plan that undoes it. Later faults strike that."""
        self._finish_purge_and_undo()
        daemon = self._daemon
        if daemon.control("POST", "archive/complete").status != 200:
            return False
        with reading(daemon.layout.archive) as records:
            first = records.last_change + 1
        command = "restore", "--before", str(first), "--client", VANDAL, "--yes"
        self._undo = command, self.vandalise(random)
        with spawn(daemon, *command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as restoring:
            while restoring.poll() is None and not daemon.layout.restore_plan.exists():
                time.sleep(0.002)
            restoring.kill()
        return True

    def purge(self, random):
        self._finish_purge_and_undo()
        return self._order("purge", "archive/purge")

    def _finish_purge_and_undo(self):
        def is_done():
            self.wait_until_serving()
            if query(self._daemon.layout.archive, "SELECT 1 FROM facts WHERE name = 'purge' AND value != 'null'"):
                self._replace_a_broken_child()
                return False
            return not self._undo or self._daemon.run(*self._undo[0]).returncode == 0

        wait_until(is_done, timeout=PATIENCE, what="a purge or an undo to end")
        if self._undo:
            self._undo[1]()
            self._undo = None
        self.wait_until_serving()

    def _replace_a_broken_child(self):
        """Only storage breaks one."""

    def update_to_a_bad_binary(self, random):
        return self._order(f"update to {PANICKING_VERSION}", "update", {"candidate": str(self._bad)})

    def kill_daemon_in_an_update(self, random):
        update = self.update if random.random() < 0.75 else self.update_to_a_bad_binary
        if not update(random):
            return False
        # Before the swap, or while there is a plan to undo.
        reached = random.choice((lambda: self.state() == "updating", self._daemon.layout.update_plan.exists))
        self._wait_during_orders(reached)
        time.sleep(random.uniform(0, 0.08))
        if not self._is_ordering():
            return False
        return (random.random() < 0.5 and self.kill_both(random)) or self.kill_daemon(random)

    def _leave_answers_unread(self):
        """Freezes the daemon with writes that have landed unknown to it: a moment too short to be hit by chance."""
        if not _signal(children := self._children(), signal.SIGSTOP):
            return False
        time.sleep(0.08)
        _signal(self._daemons(), signal.SIGSTOP)
        _signal(children, signal.SIGCONT)
        time.sleep(0.03)
        return True

    def _order(self, name, route, body=None):
        """In the background, so that the next fault can strike in the middle of it."""

        def send():
            try:
                done = self._daemon.control("POST", route, body).status == 200
            except (OSError, HTTPException):
                self.orders[f"{name}: cut off"] += 1
            else:
                self.orders[f"{name}: {'done' if done else 'failed'}"] += 1

        if self.state() in ("no daemon", "daemon stopping"):
            return False
        self._ordering = [each for each in self._ordering if each.is_alive()]
        self._ordering.append(threading.Thread(target=send, daemon=True))
        self._ordering[-1].start()
        return True

    def _is_ordering(self):
        return any(each.is_alive() for each in self._ordering)

    def _wait_during_orders(self, reached):
        # Each order has a timeout of its own. The steps of an update are too brief for wait_until's pauses.
        while self._is_ordering():
            if reached():
                return True
            time.sleep(0.005)
        return False

    def _daemons(self):
        return [psutil.Process(self._daemon.process.pid)]

    def _children(self):
        return self._daemon.children()


class Bare:
    FAULTS = MappingProxyType({"kill_child": 6, "freeze_child": 1, "restart": 2})
    rejected = 0

    def __init__(self, folder):
        self.problems = []
        self.orders = Counter()
        self.damages = Counter()
        self.data = folder / "data"
        self._cortex = BareCortex(real_cortex(VERSION), self.data, args=_CORTEX_ARGUMENTS)
        self.http = self._cortex.http

    def start(self):
        self._cortex.start()

    def stop(self):
        self._cortex.terminate()

    def close(self):
        self._cortex.kill()

    def state(self):
        if self._cortex.process.poll() is not None:
            self.start()
        return "running"

    wait_for_a_child = wait_until_serving = settle = state

    def wait_for_an_order(self):
        return False

    def history(self):
        return None

    def kill_child(self, random):
        self._cortex.kill()
        return True

    def freeze_child(self, random):
        return _freeze([psutil.Process(self._cortex.pid)], random)

    def restart(self, random):
        self.stop()
        return True


def _signal(processes, number):
    reached = False
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)
            reached = True
    return reached


def _freeze(processes, random):
    if reached := _signal(processes, signal.SIGSTOP):
        time.sleep(_LONGEST_FREEZE * random.random() ** 2)
        _signal(processes, signal.SIGCONT)
    return reached


def _is_awake(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() not in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)
    return False
