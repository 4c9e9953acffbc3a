"""Undoing a client's damage, moving to an empty home, and erasing for good, on the real Cortex."""

import gzip
import itertools
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import api
from tests.support.archive import create_many, start
from tests.support.backup import Client, changes, contents, document, now, succeed
from tests.support.binaries import real_cortex
from tests.support.load import Load
from tests.support.net import wait_until
from tests.support.recovery import accepted, proof_status

pytestmark = pytest.mark.slow


@pytest.fixture
def daemon(make_daemon):
    return start(make_daemon(real_cortex()))


def old_ones(http):
    return [
        [name for name in names if name.startswith("old")]
        for names in (api.stored_triples(http), api.stored_memories(http))
    ]


def test_one_clients_deletes_are_undone_while_another_writes_and_so_is_that(daemon):
    http, vandal, owner = daemon.http, Client(daemon.http, "vandal"), Client(daemon.http, "owner")
    triples = list(create_many(http, "old", 400).values())
    memories = [owner.remember(f"old-{number // 3}") for number in range(60)]
    proofs = [owner.send("POST", api.PROOFS, api.proof(number))["proof_id"] for number in range(4)]
    whole = old_ones(http)
    with Load(http) as load:
        load.wait_for_more()
        before = now()
        for triple in triples[::2]:
            vandal.delete(triple)
        for memory in memories[::2]:
            vandal.forget(memory)
        for proof in proofs[::2]:
            vandal.send("DELETE", f"{api.PROOFS}/{proof}")
        half = old_ones(http)
        assert list(map(len, half)) == [200, 30]

        arguments = "restore", "--to", before, "--client", "vandal", "--yes"
        first = document(daemon, *arguments)
        assert changes(first) == ((200, 30, 2), (0, 0, 0))
        assert old_ones(http) == whole
        assert [proof_status(http, proof) for proof in proofs] == [200] * 4
        assert changes(document(daemon, *arguments)) == ((0, 0, 0), (0, 0, 0))

        assert changes(document(daemon, *first["undo"], "--yes")) == ((0, 0, 0), (200, 30, 2))
        assert old_ones(http) == half
        assert [proof_status(http, proof) for proof in proofs] == [404, 200] * 2
        load.wait_for_more()
    for triple in triples[1::2]:
        owner.delete(triple)
    for memory in memories[1::2]:
        owner.forget(memory)
    load.check(http)  # So nothing of the other client's was touched.


def test_a_backup_made_under_load_gives_the_same_contents_in_an_empty_home(daemon, make_daemon):
    def write(name):
        client = Client(daemon.http, name)
        while not done.wait(0.005):
            client.create(f"{name}-{written[name]}")
            client.remember(f"{name}-{written[name]}")
            written[name] += 1

    backup, written, done = daemon.home / "backup.sqlite.gz", {"busy1": 0, "busy2": 0, "busy3": 0}, threading.Event()
    Client(daemon.http, "agent").store_oddities()
    accepted(daemon.http.post(api.TRIPLES, api.triple("mine"), headers={"Authorization": "Bearer client-token"}))
    expected = contents(daemon.http)
    with ThreadPoolExecutor(len(written)) as pool:
        writers = [pool.submit(write, name) for name in written]
        try:
            wait_until(lambda: min(written.values()) > 20)
            before = dict(written)
            succeed(daemon, "backup", backup)
        finally:
            done.set()
    for writer in writers:
        writer.result()
    assert written != before
    held = gzip.decompress(backup.read_bytes())
    assert b"test:mine" in held and b"client-token" not in held and daemon.contact["token"].encode() not in held

    new = make_daemon(real_cortex())
    assert document(new, "restore", backup, "--yes")["notRestorable"] == 0
    found = contents(start(new).http)
    assert {kind: [each for each in found[kind] if "busy" not in each] for kind in found} == expected
    for kind, name in itertools.product(("triples", "memories"), written):
        numbers = sorted(int(match[1]) for each in found[kind] if (match := re.search(rf"{name}-(\d+)", each)))
        assert numbers == list(range(len(numbers))) and before[name] <= len(numbers) <= written[name]


def test_an_export_and_cortexs_own_listing_give_the_same_contents_in_an_empty_home(daemon, make_daemon):
    Client(daemon.http, "agent").store_oddities()
    expected, export, listing = contents(daemon.http), daemon.home / "all.jsonl.gz", daemon.home / "listing.json"
    assert document(daemon, "export", export)["leftOut"] == 0
    assert export.stat().st_mode & 0o777 == 0o600
    listing.write_bytes(daemon.http.get(f"{api.TRIPLES}?limit=1000").body)

    new = start(make_daemon(real_cortex()))
    succeed(new, "import", listing, "--yes")
    assert contents(new.http)["triples"] == expected["triples"]
    assert changes(document(new, "import", export, "--yes")) == ((0, 3, 3), (0, 0, 0))
    assert contents(new.http) == expected

    newer = make_daemon(real_cortex())
    succeed(newer, "import", export, "--yes")
    assert contents(start(newer).http) == expected
    assert changes(document(newer, "import", export, "--yes")) == ((0, 0, 0), (0, 0, 0))
