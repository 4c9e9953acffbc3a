"""Beside Mayros, a client with other names gets what a bare Cortex gives, apart from added fields."""

import json

from cortex_supervisor.cortex.triples import Triple
from tests.support import api
from tests.support.binaries import BareCortex, real_cortex

LINK = {"subject": "app:a", "predicate": "mayros:knows", "object": {"node": "mayros:agent:main"}}
NOTE = {"subject": "app:secret:a", "predicate": "app:says", "object": '"subject":"<mayros:a>"'}
EVENT = api.events("e")["events"][0] | {"session": "s", "duration_ms": 2, "fields": {"subject": "<mayros:a>"}}
REQUESTS = [
    ("POST", "triples", LINK),
    ("POST", "triples", LINK),
    ("POST", "triples", NOTE),
    ("POST", "triples", NOTE),
    ("POST", "triples/batch", {"triples": [NOTE | {"predicate": "app:too"}, LINK | {"subject": "mayrosa:b"}]}),
    ("GET", "triples?subject=app:a"),
    ("GET", "triples?subject=app:secret:a&limit=1"),
    ("GET", f"triples/{Triple(**LINK).id()}"),
    ("POST", "query", {"subject": "app:secret:a", "limit": 1}),
    ("POST", "query", {"object": LINK["object"]}),
    ("GET", "query/subjects?predicate=mayros:knows"),
    ("GET", "query/predicates?subject=app:a"),
    ("POST", "sparql", {"query": "SELECT ?o WHERE { <app:a> <mayros:knows> ?o }"}),
    ("POST", "events", {"namespace": "app", "events": [EVENT]}),
    ("POST", "events", {"namespace": "app", "events": [EVENT | {"fields": {"big": "x" * 2**20}}]}),
    ("GET", "events?namespace=app&session=other&agentId=nobody"),
    ("GET", "events/e/chain?namespace=app"),
    ("GET", "dag/history?subject=app:a"),
    ("GET", "dag/chain?author=node:local&limit=1"),
    ("POST", "validate", {"triples": [LINK]}),
    ("POST", "proofs", api.proof("p")),
    ("POST", "proofs/verify/batch", {"proof_ids": ["none"]}),
    ("POST", "memory/remember", api.memory('"subject":"<mayros:a>"')),
    ("POST", "memory/recall", {}),
    ("DELETE", f"triples/{Triple(**LINK).id()}"),
    ("DELETE", f"triples/{Triple(**LINK).id()}"),
]
VARYING = {"created_at", "submitted_at", "verified_at", "last_accessed", "timestamp", "execution_time_ms", "relevance"}
VARYING |= {"hash", "parents", "proof_id"}
ADDED = {
    "events": {"subject", "type", "agentId", "durationMs"},
    "proofs": {"id", "created_at", "status"},
    "proofs/verify/batch": {"results"},
}


def said(http, method, target, document=None):
    answer = http.request(method, f"/api/v1/{target}", **({} if document is None else {"json": document}))
    ignored = VARYING | ({"id"} if target.startswith("memory") else set())
    added = ADDED.get(target.partition("?")[0], set())

    def cleaned(members):
        is_fields = members.keys() == {"subject"}
        return {name: value for name, value in members.items() if name not in ignored | added or is_fields}

    has_json = answer.body[:1] in (b"{", b"[") and answer.status != 413
    return answer.status, json.loads(answer.body, object_hook=cleaned) if has_json else None


def test_every_answer_is_cortexs_own(make_daemon, make_mayros, tmp_path):
    daemon = make_daemon(real_cortex(), quick=False)
    make_mayros(daemon)
    daemon.start().wait_until_delivered()
    with BareCortex(real_cortex(), tmp_path / "bare") as bare:
        for request in REQUESTS:
            assert said(daemon.http, *request) == said(bare.http, *request), request[:2]
