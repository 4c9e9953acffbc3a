"""The snapshot guard. The memories named `old` never passed the proxy, so only a copy can bring them back."""

import json
import shutil

import pytest

from tests.support import api
from tests.support.binaries import BareCortex
from tests.support.recovery import TIRELESS, forget, remember, restart


@pytest.fixture
def daemon(make_daemon):
    """Not yet started, on the data of a Cortex that ran before we were installed."""
    daemon = make_daemon(supervisor=TIRELESS)
    with BareCortex(daemon.binary, daemon.layout.data) as cortex:
        daemon.old_ids = [remember(cortex.http, name) for name in ("old", "old and forgotten")]
        cortex.terminate()
    return daemon


def cut_short(snapshot):
    snapshot.write_bytes(snapshot.read_bytes()[:100])


def garble(snapshot):
    snapshot.write_bytes(b"\0\xff" * 100)


def poison(snapshot):
    document = json.loads(snapshot.read_bytes())
    document["stm_entries"][0]["metadata"]["importance"] = None
    snapshot.write_text(json.dumps(document))


def have_skipped(snapshot):
    snapshot.with_name("embedder.id").write_text("another-embedder")


def remove(snapshot):
    snapshot.unlink()


def set_aside(daemon):
    return [path.read_bytes() for path in daemon.layout.set_aside.glob("snapshot*/ineru.snapshot")]


def test_a_damaged_snapshot_is_put_right_kept_aside_and_reported(daemon):
    daemon.start()
    snapshot = daemon.layout.snapshot
    forget(daemon.http, daemon.old_ids[1])
    expected = ["old"]
    for number, (damage, said) in enumerate(
        [
            (cut_short, "is cut short or unreadable"),
            (garble, "is cut short or unreadable"),
            (poison, "was not loaded by Cortex"),
            (have_skipped, "was not loaded by Cortex"),
            (remove, "is missing"),
        ]
    ):
        expected.append(f"recent {number}")
        remember(daemon.http, expected[-1])
        damage(snapshot)
        damaged = snapshot.read_bytes() if snapshot.exists() else None
        daemon.signal_child()
        assert api.stored_memories(daemon.http) == expected, damage.__name__
        assert said in daemon.incidents("snapshot")[number]
        assert damaged is None or damaged in set_aside(daemon)
        assert len(set_aside(daemon)) == min(number + 1, 4)
    daemon.wait_for(lambda status: status["status"] == "healthy")


def test_with_no_good_copy_the_loss_is_reported_until_the_file_is_removed(daemon):
    poison(daemon.layout.snapshot)
    poisoned = daemon.layout.snapshot.read_bytes()
    daemon.start()
    assert api.stored_memories(daemon.http) == []
    assert daemon.reasons() == {"snapshot_damaged"}
    assert set_aside(daemon) == [poisoned]

    remember(daemon.http, "new")
    restart(daemon)
    assert api.stored_memories(daemon.http) == ["new"]
    assert daemon.reasons() == {"snapshot_damaged"}
    shutil.rmtree(daemon.layout.set_aside)
    assert not daemon.reasons()


def test_a_number_that_would_poison_the_snapshot_costs_no_other_memory(daemon):
    daemon.layout.data.joinpath("embedder.id").unlink()  # As versions before 0.7.5 leave it.
    daemon.start()
    expected = ["new", "old", "old and forgotten"]
    remember(daemon.http, "new")
    for hazard in ({"importance": 1e39}, {"importance": -1e39}, {"embedding": [0.5, 1e39]}):
        assert daemon.http.post(api.REMEMBER, api.memory("poison") | hazard).status == 422
    restart(daemon)
    assert api.stored_memories(daemon.http) == expected
    assert not daemon.incidents("snapshot")

    remember(daemon.http, "newer")
    assert daemon.upstream.post(api.REMEMBER, api.memory("round the proxy") | {"importance": 1e39}).status == 201
    restart(daemon)
    assert api.stored_memories(daemon.http) == sorted([*expected, "newer"])


def test_a_snapshot_that_is_rightly_empty_is_not_replaced_by_the_copy(daemon):
    restart(daemon.start())
    for memory_id in daemon.old_ids:
        forget(daemon.http, memory_id)
    daemon.stop()
    daemon.layout.archive.unlink()
    assert api.stored_memories(daemon.start().http) == []
