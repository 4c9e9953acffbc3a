import fcntl

import pytest

from cortex_supervisor.cortex import sled

OPEN = 'Error: GraphError(Storage("failed to open sled db: {}"))'.format


@pytest.mark.parametrize(
    ("line", "is_damage"),
    [
        (OPEN("Read corrupted data at file offset None backtrace ()"), True),
        ("thread 'main' panicked at /registry/sled-0.34.7/src/serialization.rs:662:18:", True),
        (OPEN("IO error: could not acquire lock on graph.sled/db"), False),
        (OPEN("IO error: Permission denied (os error 13)"), False),
        (OPEN("IO error: No space left on device (os error 28)"), False),
        ("Error: Os { code: 98, kind: AddrInUse }", False),
        ("error while loading shared libraries", False),
        ("memory allocation of 1048576 bytes failed", False),
    ],
)
def test_only_what_is_in_the_files_counts_as_damage(line, is_damage):
    assert sled.blames_a_store(["Starting", line]) is is_damage


def test_each_large_value_is_synced_twice_and_the_rest_every_time(tmp_path, monkeypatch):
    store, synced = tmp_path / "graph.sled", []
    (store / "blobs").mkdir(parents=True)
    for name in ("db", "blobs/1"):
        (store / name).touch()
    monkeypatch.setattr(sled, "sync", lambda path: synced.append(path.name))
    syncer = sled.Syncer(store)
    for _ in range(4):
        syncer.sync()
    assert [synced.count(name) for name in ("1", "blobs", "db", "graph.sled")] == [2, 4, 4, 4]
    syncer.forget()
    syncer.sync()
    assert synced.count("1") == 3


def test_a_store_is_in_use_while_its_lock_is_held(tmp_path):
    assert not sled.is_in_use(tmp_path)
    with (tmp_path / "db").open("wb") as file:
        assert not sled.is_in_use(tmp_path)
        fcntl.flock(file, fcntl.LOCK_EX)
        assert sled.is_in_use(tmp_path)
