"""What the tests of crashes and updates share."""

import contextlib
import os
import signal
import sqlite3

from tests.support import api
from tests.support.net import wait_until

MEMORY = "/api/v1/memory"
TIRELESS = {"restart": {"maxAttempts": 1000, "backoffMs": 1}}
NEVER_FLUSHED = {"journal": {"flushMs": 3_600_000}}
NEVER_SAVES = {"STANDIN_SAVE_MS": "0"}


def accepted(answer):
    """The body of a success that came from Cortex itself."""
    assert answer.status in (200, 201, 204) and api.FALLBACK not in answer.headers, answer
    return answer.json if answer.body else None


def create(http, name):
    return accepted(http.post(api.TRIPLES, api.triple(name)))["id"]


def remember(http, name):
    return accepted(http.post(api.REMEMBER, api.memory(name)))["id"]


def forget(http, memory_id):
    accepted(http.delete(f"{MEMORY}/{memory_id}"))


def prove(http, name):
    return accepted(http.post(api.PROOFS, api.proof(name)))["proof_id"]


def proof_status(http, proof_id):
    return http.get(f"{api.PROOFS}/{proof_id}", headers=api.STRICT).status


def proof_count(http):
    return accepted(http.get(f"{api.PROOFS}?limit=1000", headers=api.STRICT))["count"]


def rows(daemon, kind="%"):
    """How many rows the journal has on disk."""
    with contextlib.closing(sqlite3.connect(f"file:{daemon.layout.journal}?mode=ro", uri=True)) as journal:
        return journal.execute("SELECT count(*) FROM writes WHERE kind LIKE ?", [kind]).fetchone()[0]


def restart(daemon):
    accepted(daemon.control("POST", "restart"))
    daemon.wait_until_delivered()


def kill_cortex(daemon):
    daemon.signal_child()
    daemon.wait_until_delivered()


def kill_daemon(daemon):
    """Its child gets SIGTERM, and so saves."""
    daemon.kill()
    daemon.start().wait_until_delivered()


def kill_both(daemon):
    pid = daemon.child_pid
    os.kill(pid, signal.SIGSTOP)  # So that it cannot save when the daemon goes.
    daemon.kill()
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not daemon.children(), what="the child to end")
    daemon.start().wait_until_delivered()


class Ledger:
    """Makes every kind of write, and knows what Cortex must hold as a result."""

    def __init__(self, http):
        self.http = http
        self.triples, self.memories, self.proofs = {}, {}, {}
        self.events, self.checkpoints, self.deleted_proofs = [], [], []

    def write(self, tag):
        """Also deletes the oldest of each kind, by the id that it was first given, and one that is new."""
        http = self.http
        for name in (f"{tag}-{number}" for number in range(3)):
            self.triples[name] = create(http, name)
            self.memories[name] = remember(http, name)
            self.proofs[name] = prove(http, name)
        accepted(http.delete(f"{api.TRIPLES}/{create(http, tag)}"))
        self.triples[tag] = create(http, tag)
        assert http.post(api.TRIPLES, api.triple(tag)).status == 500
        names = [f"{tag}-batch-{number}" for number in range(3)]
        batch = accepted(http.post(f"{api.TRIPLES}/batch", {"triples": [api.triple(name) for name in names]}))
        self.triples |= {each["object"]: each["id"] for each in batch["inserted"]}
        batch = accepted(http.post(f"{api.PROOFS}/batch", {"proofs": [api.proof(name) for name in names]}))
        self.proofs |= dict(zip(names, batch["successful"], strict=True))
        accepted(http.post(api.EVENTS, api.events(tag)))
        self.events.append(tag)
        accepted(http.post(f"{MEMORY}/checkpoint", {"label": tag}))
        self.checkpoints.append(tag)
        for place in (0, -1):
            accepted(http.delete(f"{api.TRIPLES}/{_take(self.triples, place)}"))
            forget(http, _take(self.memories, place))
            self.deleted_proofs.append(_take(self.proofs, place))
            accepted(http.delete(f"{api.PROOFS}/{self.deleted_proofs[-1]}"))

    def check(self):
        http = self.http
        assert not http.get("/_supervisor/status").json["journal"]["rejected"]
        assert api.stored_triples(http) == sorted(self.triples)
        assert api.stored_memories(http) == sorted(self.memories)
        assert api.stored_events(http) == sorted(self.events)
        checkpoints = accepted(http.get(f"{MEMORY}/checkpoints", headers=api.STRICT))
        assert sorted(each["label"] for each in checkpoints) == sorted(self.checkpoints)
        assert proof_count(http) == len(self.proofs) + len(self.checkpoints)
        assert {proof_status(http, given) for given in self.proofs.values()} == {200}
        assert {proof_status(http, given) for given in self.deleted_proofs} == {404}


def _take(ids, place):
    return ids.pop(list(ids)[place])
