"""The load: clients that write, and tell the model what they were told."""

import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPException

from cortex_supervisor.cortex.triples import Triple
from tests.chaos.model import Outcome, Write, outcome_of
from tests.support import api
from tests.support.archive import WELL_FORMED

CLIENTS = 4
MOST_HELD = 40
"""Memories, and proofs, for each client: far below the 1,000 proofs that Cortex lists."""
LASTING_MEMORIES = 600
"""More than the 500 that Cortex keeps by itself."""
LONGEST_PAUSE = 0.03
_DELETES = {"memory": ("forget", "/api/v1/memory"), "proof": ("delete proof", api.PROOFS)}
_FEW = 3
KEYED_SHARE = 0.3
MOST_ATTEMPTS = 40
VANDAL = "vandal"


class Client:
    def __init__(self, name, seed, http, model, model_lock, shared):
        self._name = name
        self._is_vandal = name == VANDAL
        self.held = {"memory": [], "proof": []}
        """Entries that it will delete some day, each with the id that it was given."""
        self._random = random.Random(f"{seed} {name}")
        self._names = (f"{name}-{number}" for number in itertools.count())
        self._http = http
        self._model = model
        self._lock = model_lock
        self._shared = shared
        self._own = [self._entry("triple") for _ in range(_FEW)]
        self._triples = []

    def step(self):
        """Makes a write or two, and says how long to pause."""
        weights = {
            self._create_triple: 3,
            self._delete_triple: 3,
            self._toggle_triple: 6,
            self._look_up: 1,
            self._batch: 1,
            self._events: 0.5,
            self._remember: 3,
            self._remember_twins: 0.5,
            lambda: self._delete_any("memory"): 3,
            self._prove: 1.5,
            lambda: self._delete_any("proof"): 1,
        }
        self._random.choices(list(weights), list(weights.values()))[0]()
        return self._random.uniform(0, LONGEST_PAUSE)

    def remember_for_good(self):
        entry = self._entry("memory")
        _, answer = self._write("remember", [entry], "POST", api.REMEMBER, json=api.memory(entry.name))
        return entry, answer.json["id"]

    def store_triples(self, count):
        entries = [self._entry("triple") for _ in range(count)]
        body = {"triples": [api.triple(entry.name) for entry in entries]}
        self._write("batch", entries, "POST", f"{api.TRIPLES}/batch", json=body)
        return entries

    def vandalise(self, memories, triples):
        """Deletes these, and stores junk. Returns what it has deleted and what it has stored."""
        for entry, given in memories:
            self.delete(entry, given)
        for entry in triples:
            self._set_triple(entry, present=False)
        return [*(entry for entry, _ in memories), *triples], [*self.store_triples(20), self.remember_for_good()[0]]

    def delete(self, entry, given):
        """Says whether there is no point in trying again."""
        kind, path = _DELETES[entry.store]
        write, answer = self._write(kind, [entry], "DELETE", f"{path}/{given}")
        return write.acknowledged or self._observe(entry, write, answer)

    def _create_triple(self):
        self._triples.append(entry := self._entry("triple"))
        self._set_triple(entry, present=True)

    def _delete_triple(self):
        if self._triples:
            self._set_triple(self._triples.pop(self._recent_or_any(self._triples)), present=False)

    def _toggle_triple(self):
        self._set_triple(self._random.choice(self._own + self._shared), present=self._random.random() < 0.5)

    def _set_triple(self, entry, *, present):
        triple = api.triple(entry.name)
        if present:
            write, answer = self._write("triple", [entry], "POST", api.TRIPLES, json=triple)
        else:
            write, answer = self._write("delete triple", [entry], "DELETE", f"{api.TRIPLES}/{Triple(**triple).id()}")
        self._observe(entry, write, answer)

    def _look_up(self):
        """Whether Cortex or the archive answers, it must know of every acknowledged write."""
        entry = self._random.choice(self._own + self._triples[-_FEW:])
        read = Write("lookup", creates=False, sent=time.monotonic())
        try:
            answer = self._http.get(f"{api.TRIPLES}/{Triple(**api.triple(entry.name)).id()}")
        except (OSError, HTTPException):
            return
        source = answer.headers.get(api.FALLBACK, "Cortex")
        if answer.status in (200, 404) and source != "stale":
            read.ended, read.answer = time.monotonic(), f"{answer.status} from {source}"
            with self._lock:
                self._model.lookups[source] += 1
                self._model.observe(entry, read, present=answer.status == 200)

    def _batch(self):
        # Cortex keeps a large batch in a file of its own, which it does not sync.
        size = 400 if self._random.random() < 0.004 else self._random.randint(1, 4)
        fresh = [self._entry("triple") for _ in range(size)]
        self._triples += fresh
        entries = [*fresh, self._random.choice(self._own + self._shared)]
        body = {"triples": [api.triple(entry.name) for entry in entries]}
        self._write("batch", entries, "POST", f"{api.TRIPLES}/batch", json=body)

    def _events(self):
        entries = [self._entry("event") for _ in range(self._random.randint(1, 2))]
        self._write("events", entries, "POST", api.EVENTS, json=api.events(*(entry.name for entry in entries)))

    def _remember(self, name=None):
        entry = self._entry("memory", name)
        self._create("remember", entry, api.REMEMBER, api.memory(entry.name), "id")

    def _remember_twins(self):
        name = next(self._names)
        self._remember(name)
        self._remember(name)

    def _prove(self):
        entry = self._entry("proof")
        # A listing shows a proof's metadata, but not its data.
        metadata = {"submitter": entry.name, "tags": [], "extra": {}}
        body = api.proof(entry.name) | {"proof_data": WELL_FORMED, "metadata": metadata}
        self._create("proof", entry, api.PROOFS, body, "proof_id")

    def _create(self, kind, entry, path, body, id_field):
        held = self.held[entry.store]
        if len(held) >= MOST_HELD:
            self._delete_any(entry.store)
        if len(held) < MOST_HELD:
            write, answer = self._write(kind, [entry], "POST", path, json=body)
            if write.acknowledged:
                held.append((entry, answer.json[id_field]))

    def _delete_any(self, store):
        if held := self.held[store]:
            at = self._recent_or_any(held)
            if self.delete(*held[at]):
                del held[at]

    def _recent_or_any(self, among):
        """The newest may still be queued or unsaved; an old one has been through several Cortexes."""
        return -1 if self._random.random() < 0.4 else self._random.randrange(len(among))

    def _entry(self, store, name=None):
        with self._lock:
            return self._model.entry(store, name or next(self._names))

    def _write(self, kind, entries, method, path, **body):
        with self._lock:
            write = self._model.begin(kind, entries, creates=method == "POST", at=time.monotonic())
        if is_keyed := self._is_vandal or self._random.random() < KEYED_SHARE:
            body["headers"] = {"Idempotency-Key": next(self._names), "X-Cortex-Client": self._name}
        attempts = [self._attempt(method, path, body)]
        # A keyed write is repeated until it has a result, and now and then once more.
        while (
            is_keyed
            and len(attempts) < MOST_ATTEMPTS
            and (not _is_final(attempts[-1][2]) or self._random.random() < 0.2)
        ):
            time.sleep(0.05)
            attempts.append(self._attempt(method, path, body))
        finals = [each for each in attempts if _is_final(each[2])]
        doubtful = [each for each in attempts if each[0] is Outcome.IN_DOUBT]
        outcome, told, answer = (finals or doubtful or attempts)[0]
        with self._lock:
            self._model.repeats += len(attempts) - 1
            self._model.end(write, outcome, f"{told} [{method} {path}]", at=time.monotonic())
        return write, answer

    def _attempt(self, method, path, body):
        answer = None
        try:
            answer = self._http.request(method, path, **body)
        except ConnectionRefusedError:
            outcome, told = Outcome.REFUSED, "no connection"
        except (OSError, HTTPException) as error:
            outcome, told = Outcome.IN_DOUBT, f"no answer ({type(error).__name__})"
        else:
            outcome, told = outcome_of(answer.status), f"{answer.status} {answer.body[:160].decode(errors='replace')}"
        if told == "no connection":
            time.sleep(0.05)
        return outcome, told, answer

    def _observe(self, entry, write, answer):
        """Says whether the answer was a refusal that shows if the entry is there."""
        if answer is None:
            return False
        duplicate = answer.status == 500 and b"duplicate" in answer.body
        if telling := duplicate or answer.status == 404:
            with self._lock:
                self._model.observe(entry, write, present=duplicate)
        return telling


def _is_final(answer):
    return answer is not None and (answer.status < 300 or answer.status == 404 or b"duplicate" in answer.body)


class Load:
    """Runs the clients, except while it is being looked at."""

    def __init__(self, seed, http, model):
        shared = [model.entry("triple", f"shared-{number}") for number in range(_FEW)]
        lock = threading.Lock()
        self._model = model
        self._clients = [Client(f"c{number}", seed, http, model, lock, shared) for number in range(CLIENTS)]
        self._vandal = Client(VANDAL, seed, http, model, lock, shared)
        self._lock = lock
        self._lasting, self._lasting_triples = {}, []

    def store_many_memories(self):
        self._lasting = dict(self._clients[0].remember_for_good() for _ in range(LASTING_MEMORIES))
        self._lasting_triples = self._clients[0].store_triples(100)

    def vandalise(self, random):
        """Returns the function to call once it has all been undone."""
        memories, triples = random.sample(list(self._lasting.items()), 15), random.sample(self._lasting_triples, 15)
        deleted, stored = self._vandal.vandalise(memories, triples)
        with self._lock:
            undos = [
                self._model.begin("undo", entries, creates=creates, at=time.monotonic())
                for entries, creates in ((deleted, True), (stored, False))
            ]

        def undone():
            for undo in undos:
                self._model.end(undo, Outcome.ACKNOWLEDGED, "exit 0", at=time.monotonic())

        return undone

    @contextmanager
    def running(self):
        stop = threading.Event()

        def work(client):
            while not stop.wait(client.step()):
                pass

        with ThreadPoolExecutor(CLIENTS) as pool:
            workers = [pool.submit(work, client) for client in self._clients]
            try:
                yield
            finally:
                stop.set()
        for worker in workers:
            worker.result()

    def delete_strays(self, contents):
        """What landed while in doubt has no client that knows its id, and in a long run would fill Cortex's memory."""
        held = {entry for client in self._clients for pairs in client.held.values() for entry, _ in pairs}
        held |= self._lasting.keys()
        for store, name, listed_id in contents:
            if store in _DELETES:
                alive = [entry for entry in self._model.entries[store, name] if True in entry.may_be_present()]
                if len(alive) == 1 and alive[0] not in held:
                    self._clients[0].delete(alive[0], listed_id)
