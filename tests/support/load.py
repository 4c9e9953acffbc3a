"""Clients that write, delete and read, and keep count of what they were promised."""

import itertools
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.support import api
from tests.support.net import wait_until
from tests.support.recovery import MEMORY

CLIENTS = 4
MEMORIES_EACH = 100  # Cortex evicts beyond 500.
PAUSE_SECONDS = 0.01


class Load:
    def __init__(self, http):
        self._http = http
        self._triples, self._memories = ([{} for _ in range(CLIENTS)] for _ in range(2))
        self._answers = []
        self._done = threading.Event()
        self._pool = ThreadPoolExecutor(CLIENTS)

    def __enter__(self):
        self._clients = [self._pool.submit(self._client, number) for number in range(CLIENTS)]
        return self

    def __exit__(self, *_):
        self._done.set()
        self._pool.shutdown()
        for client in self._clients:
            client.result()

    def wait_for_more(self, requests=100):
        goal = len(self._answers) + requests
        wait_until(
            lambda: len(self._answers) >= goal or any(client.done() for client in self._clients),
            timeout=60,
            what="the clients to get on",
        )

    def check(self, http):
        """Compares what Cortex holds with what was acknowledged."""
        triples, memories = (sorted(itertools.chain(*each)) for each in (self._triples, self._memories))
        assert api.stored_triples(http) == triples
        assert api.stored_memories(http) == memories
        fallbacks = Counter(fallback for fallback, _ in self._answers if fallback)
        slowest = max(seconds for _, seconds in self._answers)
        print(
            f"\n{len(self._answers)} requests, none failed, fallbacks {dict(fallbacks)}, slowest {slowest:.2f} s; "
            f"{len(triples)} triples and {len(memories)} memories, each stored once"
        )

    def _client(self, client):
        triples, memories = self._triples[client], self._memories[client]
        for number in itertools.count():
            name = f"{client}-{number}"
            triples[name] = self._ask("POST", api.TRIPLES, api.triple(name)).json["id"]
            memories[name] = self._ask("POST", api.REMEMBER, api.memory(name)).json["id"]
            self._ask("GET", f"{api.TRIPLES}?subject=test:{name}")
            if number % 3 == 2 or len(memories) > MEMORIES_EACH:
                place = -(number % 2)  # The oldest and the newest in turn.
                self._ask("DELETE", f"{api.TRIPLES}/{triples.pop(list(triples)[place])}")
                self._ask("DELETE", f"{MEMORY}/{memories.pop(list(memories)[place])}")
            if self._done.wait(PAUSE_SECONDS):
                return

    def _ask(self, *request):
        started = time.monotonic()
        answer = self._http.request(*request)
        assert answer.status < 300, (request, answer)
        self._answers.append((answer.headers[api.FALLBACK], time.monotonic() - started))
        return answer
