"""The history of actions, as one chain. It is saved with the triples, as Cortex's is."""

import os
from typing import Any

from cortex_supervisor.standin.messages import Request, Response, Routes, answer, not_found
from cortex_supervisor.standin.output import now
from cortex_supervisor.standin.table import Table

ACTION = "action:"
_GENESIS = "1" * 64

Action = dict[str, Any]


class History:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._chain: list[Action] = [{"hash": _GENESIS, "parents": [], "seq": 0, "payload_type": "genesis", "ids": []}]
        self._chain += sorted(
            (row for key, row in table.rows.items() if key.startswith(ACTION)), key=lambda a: a["seq"]
        )

    def routes(self) -> Routes:
        return {
            "GET /api/v1/dag/tips": lambda _: answer({"tips": [self._chain[-1]["hash"]], "count": 1}),
            "GET /api/v1/dag/stats": self._stats,
            "GET /api/v1/dag/action/{id}": self._find,
            "GET /api/v1/dag/history": self._of_triple,
        }

    def add(self, kind: str, ids: list[str] | None = None) -> Action:
        links = {"hash": os.urandom(32).hex(), "parents": [self._chain[-1]["hash"]], "seq": len(self._chain)}
        self._chain.append(action := links | {"timestamp": now(), "payload_type": kind, "ids": ids or []})
        self._table.put(f"{ACTION}{links['hash']}", action)
        return action

    def _stats(self, _: Request) -> Response:
        return answer({"action_count": len(self._chain), "tip_count": 1, "signing_public_key": "0" * 64})

    def _find(self, request: Request) -> Response:
        wanted = request.hex_id("action")
        action = self._chain[0] if wanted == _GENESIS else self._table.rows.get(ACTION + wanted)
        return answer(action) if action else not_found(f"Action {wanted}")

    def _of_triple(self, request: Request) -> Response:
        """Once it has been restarted, Cortex picks the actions within the limit by their hashes."""
        actions = [action for action in self._chain if request.query.get("triple_id") in action["ids"]]
        picked = sorted(actions, key=lambda action: action["hash"], reverse=True)[: request.count("limit", 50)]
        return answer(sorted(picked, key=lambda action: -action["seq"]))
