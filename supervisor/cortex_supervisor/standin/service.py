"""Everything that the stand-in stores, and the routes too small for a file of their own."""

import uuid
from pathlib import Path

from cortex_supervisor.cortex.bodies.shapes import record, text
from cortex_supervisor.standin import snapshot, sparql
from cortex_supervisor.standin.events import Events
from cortex_supervisor.standin.graph import Graph
from cortex_supervisor.standin.memory import Memory
from cortex_supervisor.standin.messages import Request, Response, Routes, answer
from cortex_supervisor.standin.options import VERSION
from cortex_supervisor.standin.output import log, now
from cortex_supervisor.standin.proofs import Proofs
from cortex_supervisor.standin.table import Table

_SANDBOX = record({"namespace": text})
_ACTION = record({"payload_type": text, "payload_summary": text})
_PEER = record({"addr": text})


class Service:
    def __init__(self, database: Path | None) -> None:
        self._folder = database and database.parent
        self._graph = Graph(Table(database))
        try:
            self._proofs = Table(self._folder and self._folder / "proofs.sled")
        except OSError as problem:
            log(f"Failed to open Sled ProofStore: {problem}. Falling back to in-memory.", "WARN")
            self._proofs = Table(None)
        self._memory = Memory()
        self._sandboxes: dict[str, str] = {}

    def load_memories(self) -> None:
        if self._folder:
            snapshot.load(self._folder, self._memory)

    def routes(self) -> Routes:
        return {
            "GET /api/v1/health": self._health,
            "GET /api/v1/stats": self._stats,
            "POST /api/v1/flush": self._flush,
            "POST /api/v1/skills/sandbox": self._create_sandbox,
            "DELETE /api/v1/skills/sandbox/{id}": self._delete_sandbox,
            "POST /api/v1/dag/actions": self._add_action,
            "GET /api/v1/p2p/status": _no_p2p,
            "GET /api/v1/p2p/peers": _no_p2p,
            "POST /api/v1/p2p/peers": _no_p2p,
            "DELETE /api/v1/p2p/peers/{id}": _no_p2p,
            **self._graph.routes(),
            **self._graph.history.routes(),
            **sparql.routes(self._graph),
            **Events(self._graph).routes(),
            **self._memory.routes(),
            **Proofs(self._proofs, self._memory).routes(),
        }

    def save_tables(self) -> None:
        self._graph.table.save()
        self._proofs.save()

    def save_everything(self) -> None:
        self.save_tables()
        if self._folder:
            snapshot.save(self._folder, self._memory)

    def _health(self, _: Request) -> Response:
        components = {
            "graph": {"status": "healthy", "message": f"{len(self._graph.rows)} triples"},
            "logic": {"status": "healthy", "message": "0 rules evaluated"},
        }
        return answer({"status": "healthy", "components": components})

    def _stats(self, _: Request) -> Response:
        rows = self._graph.rows.values()
        graph = {"triple_count": len(rows)}
        for index, part in enumerate(("subject", "predicate", "object")):
            graph[f"{part}_count"] = len({repr(row[index]) for row in rows})
        return answer({"graph": graph, "server": {"connected_clients": 0, "uptime_seconds": 0, "version": VERSION}})

    def _flush(self, _: Request) -> Response:
        self._graph.table.save()
        return answer({"ok": True})

    def _create_sandbox(self, request: Request) -> Response:
        name = f"sandbox-{uuid.uuid4()}"
        self._sandboxes[name] = f"{request.read(_SANDBOX)['namespace']}:{name}"
        return answer({"id": name, "namespace": self._sandboxes[name]}, 201)

    def _delete_sandbox(self, request: Request) -> Response:
        namespace = self._sandboxes.pop(request.id, None)
        if namespace is None:
            return answer({"deleted": False, "error": "sandbox not found"})
        return answer({"deleted": True, "namespace": namespace, "triples_removed": self.remove_subjects(namespace)})

    def remove_subjects(self, prefix: str) -> int:
        keys = [key for key, triple in self._graph.find().items() if triple.subject.startswith(prefix)]
        for key in keys:
            self._graph.remove(key)
        return len(keys)

    def _add_action(self, request: Request) -> Response:
        request.read(_ACTION)
        action = self._graph.history.add("custom")
        return answer({"hash": action["hash"], "seq": action["seq"], "timestamp": now(), "signed": False}, 201)


def _no_p2p(request: Request) -> Response:
    if request.method == "POST":
        request.read(_PEER)
    return answer({"error": "P2P not enabled"}, 404)
