"""What survives a kill, a stop and a damaged snapshot."""

import json
import socket
from unittest.mock import ANY

import pytest

from tests.contract.samples import HARMLESS, HAZARDS, JSON, RAW, REMEMBER, TRIPLE, memory
from tests.support.binaries import BareCortex
from tests.support.net import wait_until


def remember(server, body=None):
    answer = server.http.post(REMEMBER, body=body or memory(), headers={"Content-Type": JSON})
    assert answer.status == 201
    return answer.json["id"]


def memories(server):
    return {entry["id"] for entry in server.http.post("/api/v1/memory/recall", {}).json}


def add_triple(server, subject):
    return f"{TRIPLE}/" + server.http.post(TRIPLE, {"subject": subject, "predicate": "p", "object": 1}).json["id"]


def add_proof(server):
    answer = server.http.post("/api/v1/proofs", {"proof_type": "range", "proof_data": 1})
    return "/api/v1/proofs/" + answer.json["proof_id"]


def crash(server):
    server.kill()
    server.start()


def restart(server):
    assert server.terminate() == 0
    server.start()


def test_a_kill_loses_what_was_just_acknowledged_and_a_flush_saves_only_triples(bare):
    # A background save can land between a write and the kill, so the loss is not certain in any one round.
    for attempt in range(10):
        flushed, proof = add_triple(bare, f"flushed{attempt}"), add_proof(bare)
        remember(bare)
        bare.http.post("/api/v1/flush")
        unflushed = add_triple(bare, f"unflushed{attempt}")
        crash(bare)
        assert bare.http.get(flushed).status == 200
        assert memories(bare) == set()
        if bare.http.get(unflushed).status == bare.http.get(proof).status == 404:
            return
    pytest.fail("ten kills lost nothing")


def test_the_background_save_keeps_triples_and_proofs_but_not_memories(bare):
    remember(bare)
    triple, proof = add_triple(bare, "a marker"), add_proof(bare)
    graph, proofs = (bare.data_dir / folder / "db" for folder in ("graph.sled", "proofs.sled"))
    wait_until(lambda: b"a marker" in graph.read_bytes() and proof[-36:].encode() in proofs.read_bytes())
    crash(bare)
    assert (bare.http.get(triple).status, bare.http.get(proof).status, memories(bare)) == (200, 200, set())


def test_the_flush_interval_saves_memories(binary, tmp_path):
    with BareCortex(binary, tmp_path, args=["--flush-interval", "1"]) as server:
        kept = remember(server)
        wait_until(lambda: "Ineru snapshot saved to" in server.output)
        assert wait_until(lambda: kept in (tmp_path / "ineru.snapshot").read_text())


def test_sigterm_saves_everything_in_place_and_ids_are_kept(bare):
    triple, proof, kept = add_triple(bare, "s"), add_proof(bare), remember(bare)
    restart(bare)
    assert (bare.http.get(triple).status, bare.http.get(proof).status, memories(bare)) == (200, 200, {kept})
    assert [(bare.data_dir / f"embedder.{part}").read_text() for part in ("id", "dims")] == ["hash-lexical-64", "64"]

    with (bare.data_dir / "ineru.snapshot").open() as opened_before:
        bare.http.delete(f"/api/v1/memory/{kept}")
        bare.terminate()
        assert json.load(opened_before) == {"stm_entries": [], "ltm_entries": [], "config": ANY}


def test_sigterm_waits_for_a_half_sent_request_and_then_loses_its_memory(bare):
    body = memory()
    head = f"POST {REMEMBER} HTTP/1.1\r\nHost: x\r\nContent-Type: {JSON}\r\nContent-Length: {len(body)}\r\n"
    address = ("127.0.0.1", bare.port)
    with socket.create_connection(address, 20) as idle, socket.create_connection(address, 20) as busy:
        busy.sendall(f"{head}Expect: 100-continue\r\n\r\n".encode())
        assert busy.recv(100).startswith(b"HTTP/1.1 100")
        bare.process.terminate()
        assert idle.recv(1) == b""
        assert "SIGTERM received" in bare.output
        assert "Ineru snapshot saved to" in bare.output
        busy.sendall(body)
        assert busy.recv(100).startswith(b"HTTP/1.1 201")
        assert bare.process.wait(20) == 0
    assert memories(bare.start()) == set()


@pytest.mark.parametrize(
    ("damage", "warning"),
    [
        (lambda folder: (folder / "ineru.snapshot").write_text('{"stm_entries":[{'), "Failed to load Ineru snapshot"),
        (lambda folder: (folder / "embedder.id").unlink(), "Embedder changed"),
    ],
    ids=["cut short", "no embedder.id"],
)
def test_a_bad_snapshot_costs_every_memory_with_one_warning_and_is_overwritten(bare, damage, warning):
    remember(bare)
    bare.terminate()
    damage(bare.data_dir)
    bare.start()
    assert memories(bare) == set()
    assert bare.http.get("/api/v1/health").json["status"] == "healthy"
    assert bare.output.count(warning) == 1
    bare.terminate()
    assert json.loads((bare.data_dir / "ineru.snapshot").read_text())["stm_entries"] == []


def test_each_hazard_is_accepted_and_costs_every_memory(bare, request):
    is_real = "real" in request.node.name  # The stand-in does not know serde's reserved key.
    for body in [body for _, body in HAZARDS if is_real or RAW not in body]:
        remember(bare)
        remember(bare, body)
        restart(bare)
        assert memories(bare) == set(), body
        assert "Failed to load Ineru snapshot" in bare.output


def test_the_nearest_harmless_memories_survive(bare):
    kept = {remember(bare, body) for body in HARMLESS}
    for _ in range(2):
        restart(bare)
        assert memories(bare) == kept


def test_a_full_memory_evicts_silently_and_never_the_newcomer(bare):
    first = {remember(bare) for _ in range(500)}
    assert memories(bare) == first
    newcomer = remember(bare)
    assert (len(memories(bare)), memories(bare) - first) == (500, {newcomer})

    whole_budget = remember(bare, memory(b'"%s"' % (b"x" * (2**20 - 195))))
    assert memories(bare) == {whole_budget}
    assert bare.http.get("/api/v1/memory/stats").json == {
        "stm_count": 1,
        "stm_capacity": 500,
        "ltm_entity_count": 0,
        "ltm_link_count": 0,
        "total_memory_bytes": 2**20,
    }
