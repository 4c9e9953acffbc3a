"""What the tests of history, restore, backup, export and import share."""

import json
import os
import pty
import subprocess
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from cortex_supervisor.backup.series import Series
from tests.support import api
from tests.support.archive import WELL_FORMED
from tests.support.daemon import COMMAND
from tests.support.net import wait_until
from tests.support.recovery import MEMORY, accepted

ODD_NAMES = [
    "plain",
    "<in brackets>",
    "<half",
    "two words",
    "naïve 🧠",
    'q"uo\\te',
    "new\nline",
    "\x1b[2J",
    "nul\0",
    "%41+",
]
EVERY_KIND_OF_VALUE = [
    *["", "text", "<text>", "1", "true", "line\u2028break\r\n", "\U0001f9e0"],
    *[0, 1, -1, 2**63 - 1, -(2**63), 2**64],
    *[1.0, -0.0, 0.1, 1e300, 5e-324, 0.30000000000000004, 2.2250738585072011e-308, 1.2345678901234567e-200],
    *[True, False, {"node": "thing"}, {"node": "<thing>"}],
]


class Client:
    """Writes under a name."""

    def __init__(self, http, name):
        self._http = http
        self._headers = {"X-Cortex-Client": name}

    def send(self, method, path, *body):
        answer = self._http.request(method, path, *body, headers=self._headers)
        assert answer.status < 300, answer
        return answer.json if answer.body else None

    def create(self, name):
        return self.send("POST", api.TRIPLES, api.triple(name))["id"]

    def delete(self, triple_id):
        self.send("DELETE", f"{api.TRIPLES}/{triple_id}")

    def remember(self, name):
        return self.send("POST", api.REMEMBER, api.memory(name))["id"]

    def forget(self, memory_id):
        self.send("DELETE", f"{MEMORY}/{memory_id}")

    def store_oddities(self):
        triples = [{"subject": name, "predicate": name, "object": {"node": name}} for name in ODD_NAMES]
        triples += [{"subject": "odd:value", "predicate": "odd:is", "object": value} for value in EVERY_KIND_OF_VALUE]
        for triple in triples:
            self.send("POST", api.TRIPLES, triple)
        self.send("POST", api.EVENTS, api.events("event"))
        rich = {"entry_type": "odd", "data": {"all": EVERY_KIND_OF_VALUE}, "tags": ["A", "b"], "importance": 0.123}
        for memory in (rich, rich, {"entry_type": "odd", "data": None, "embedding": [0.1, -2.5]}):
            self.send("POST", api.REMEMBER, memory)
        self.send("POST", api.PROOFS, {"proof_type": "knowledge", "proof_data": WELL_FORMED})
        self.send("POST", api.PROOFS, api.proof("opaque") | {"metadata": {"tags": ["a"], "extra": {"n": 1}}})
        self.send("POST", f"{MEMORY}/checkpoint", {"label": "before lunch"})


def contents(http):
    """What Cortex itself lists, less what it invents for each write."""

    def listed(items, *names):
        return sorted(json.dumps([item[name] for name in names], sort_keys=True) for item in items)

    def get(path):
        return accepted(http.get(path, headers=api.STRICT))

    memories = accepted(http.post(api.RECALL, {}, headers=api.STRICT))
    return {
        "triples": listed(get(f"{api.TRIPLES}?limit=1000000")["triples"], "id", "subject", "predicate", "object"),
        "memories": listed(memories, "entry_type", "data", "tags", "importance"),
        "proofs": listed(get(f"{api.PROOFS}?limit=1000")["proofs"], "proof_type"),
        "checkpoints": listed(get(f"{MEMORY}/checkpoints"), "label"),
    }


def default_folder(daemon):
    return daemon.home / ".local" / "state" / "cortex-supervisor" / "backups"


def wait_for_a_backup_of(daemon, entries):
    """Returns the newest scheduled one, once that holds so many."""

    def newest():
        series = Series(daemon.layout)
        files = series.files(Path(daemon.status()["backup"]["folder"]))
        return files and series.noted(files[-1]).get("entries") == entries and files[-1]

    return wait_until(newest, timeout=60, what=f"a backup of {entries}")


def now():
    return datetime.now().astimezone().isoformat()


def succeed(daemon, *arguments):
    result = daemon.run(*arguments)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def document(daemon, *arguments):
    return json.loads(succeed(daemon, *arguments, "--json"))


def changes(outcome):
    """Of a restore or import: (triples, memories, proofs) added, and the same deleted."""
    return tuple(outcome["add"].values()), tuple(outcome["delete"].values())


def spawn(daemon, command, *arguments, **options):
    return subprocess.Popen(
        [COMMAND, command, "--config", daemon.config, *arguments], env=daemon.env, cwd=daemon.home, **options
    )


def on_a_terminal(daemon, *arguments, typed=""):
    """The exit code, and all that the terminal was sent."""
    ours, theirs = pty.openpty()
    with spawn(daemon, *arguments, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        os.write(ours, typed.encode())
        shown = b""
        with suppress(OSError):
            while more := os.read(ours, 65536):
                shown += more
    os.close(ours)
    return process.returncode, shown.decode()
