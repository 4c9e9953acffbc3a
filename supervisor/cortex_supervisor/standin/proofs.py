"""Proofs, and the memory checkpoints that are stored among them. No proof is checked, so none is valid."""

import uuid
from collections import Counter
from typing import Any

from cortex_supervisor.cortex.bodies import InvalidBody, shapes
from cortex_supervisor.cortex.bodies.shapes import list_of, optional, record, text
from cortex_supervisor.cortex.routes import PROOF_TYPES
from cortex_supervisor.standin.memory import Memory
from cortex_supervisor.standin.messages import Request, Response, Routes, answer, compact, not_found
from cortex_supervisor.standin.output import now
from cortex_supervisor.standin.table import Table


def _proof_type(node: object, depth: int) -> str:
    if (name := text(node)) not in PROOF_TYPES:
        raise InvalidBody(422, "INVALID_SHAPE", f"proof_type must be one of {', '.join(PROOF_TYPES)}")
    return name


_METADATA = record(
    {"submitter": optional(text), "tags": list_of(text), "extra": shapes.map_of(shapes.anything)}, submitter=None
)
_PROOF = record(
    {"proof_type": _proof_type, "proof_data": shapes.anything, "metadata": optional(_METADATA)}, metadata=None
)
_BATCH = record({"proofs": list_of(_PROOF)})
_CHECKPOINT = record({"label": optional(text)}, label=None)


class Proofs:
    def __init__(self, table: Table, memory: Memory) -> None:
        self._table = table
        self._memory = memory

    def routes(self) -> Routes:
        return {
            "POST /api/v1/proofs": self._submit,
            "GET /api/v1/proofs": self._list,
            "POST /api/v1/proofs/batch": self._submit_batch,
            "GET /api/v1/proofs/stats": self._stats,
            "GET /api/v1/proofs/{id}": self._get,
            "DELETE /api/v1/proofs/{id}": self._delete,
            "GET /api/v1/proofs/{id}/verify": self._verify,
            "POST /api/v1/memory/checkpoint": self._checkpoint,
            "GET /api/v1/memory/checkpoints": self._list_checkpoints,
        }

    def _store(self, proof_type: str, proof_data: object, metadata: dict[str, Any] | None) -> dict[str, Any]:
        key = str(uuid.uuid4())
        proof = {
            "id": key,
            "proof_type": proof_type,
            "created_at": now().replace("+00:00", "Z"),
            "verified": False,
            "verified_at": None,
            "metadata": metadata or {"submitter": None, "tags": [], "extra": {}},
            "size_bytes": len(compact(proof_data)),
            "replay": None,
        }
        self._table.put(key, [proof, proof_data])
        return proof

    def _all(self) -> list[dict[str, Any]]:
        return [self._table.rows[key][0] for key in sorted(self._table.rows)]

    def _submit(self, request: Request) -> Response:
        proof = self._store(**request.read(_PROOF))
        return answer({"proof_id": proof["id"], "submitted_at": proof["created_at"]})

    def _submit_batch(self, request: Request) -> Response:
        ids = [self._store(**proof)["id"] for proof in request.read(_BATCH)["proofs"]]
        return answer({"successful_count": len(ids), "failed_count": 0, "successful": ids, "failed": []})

    def _list(self, request: Request) -> Response:
        proofs = [
            proof
            for proof in self._all()
            if request.query.get("proof_type") in (None, proof["proof_type"])
            and request.query.get("verified") != "true"
        ][: min(request.count("limit", 100), 1000)]
        return answer({"count": len(proofs), "proofs": proofs})

    def _stats(self, _: Request) -> Response:
        proofs = self._all()
        unused = "total_verifications successful_verifications failed_verifications cache_hits cache_misses"
        return answer(
            {
                "total_proofs": len(proofs),
                "proofs_by_type": Counter(proof["proof_type"] for proof in proofs),
                **dict.fromkeys(unused.split(), 0),
                "cache_hit_rate": 0.0,
                "total_size_bytes": sum(proof["size_bytes"] for proof in proofs),
            }
        )

    def _get(self, request: Request) -> Response:
        row = self._table.rows.get(request.id)
        return answer(row[0]) if row else not_found(f"Proof {request.id}")

    def _delete(self, request: Request) -> Response:
        if request.id not in self._table.rows:
            return not_found(f"Proof {request.id}")
        self._table.remove(request.id)
        return answer({"proof_id": request.id, "deleted": True})

    def _verify(self, request: Request) -> Response:
        if request.id not in self._table.rows:
            return not_found(f"Proof {request.id}")
        return answer(
            {
                "proof_id": request.id,
                "valid": False,
                "verified_at": now(),
                "details": ["Verification error: the stand-in checks no proofs"],
                "verification_time_us": 0,
                "replay": None,
            }
        )

    def _checkpoint(self, request: Request) -> Response:
        label = request.read(_CHECKPOINT)["label"]
        counts = {"label": f"checkpoint-{now()}" if label is None else label, "stm_count": len(self._memory.entries)}
        metadata = {"submitter": "memory-system", "tags": ["checkpoint", "memory"], "extra": {}}
        return answer({"checkpointId": self._store("knowledge", counts, metadata)["id"]}, 201)

    def _list_checkpoints(self, _: Request) -> Response:
        return answer(
            [
                {"id": proof["id"], "created_at": proof["created_at"], "ltm_entity_count": 0, **counts}
                for proof, counts in self._table.rows.values()
                if "checkpoint" in proof["metadata"]["tags"] and isinstance(counts, dict)
            ]
        )
