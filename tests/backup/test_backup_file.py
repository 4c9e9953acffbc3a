"""A backup is whole or absent, and one that cannot be trusted is refused."""

import gzip
import random
import shutil
import sqlite3
from contextlib import closing

import pytest

from cortex_supervisor import sqlite
from cortex_supervisor.archive.changes import ending, of_proof, of_triple
from cortex_supervisor.archive.file import ArchiveFile
from cortex_supervisor.archive.formats import FORMATS
from cortex_supervisor.archive.proof_repair import UNKNOWN
from cortex_supervisor.backup import file, plan
from cortex_supervisor.backup.records import reading
from cortex_supervisor.backup.scratch import scratch
from cortex_supervisor.cortex.routes import Kind, Store
from cortex_supervisor.cortex.triples import Triple
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.layout import Layout
from tests.support.disk import Disk

TRIPLES = [Triple("s", "p", number) for number in range(300)]
COUNTS = {"triples": 300, "memories": 0, "proofs": 0}


@pytest.fixture
def layout(tmp_path):
    layout = Layout(tmp_path / "data")
    layout.create()
    return layout


@pytest.fixture
def archive(layout):
    with closing(sqlite.open_file(layout.archive, FORMATS, layout.set_aside)[0]) as connection:
        database = ArchiveFile(connection)
        with database.transaction():
            database.apply([(1, 1, of_triple(triple.id(), triple, 1.0, "agent")) for triple in TRIPLES])
            database.note(filled=list(Store))
        yield database


@pytest.fixture
def backup(archive, layout, tmp_path):
    path = tmp_path / "backup.gz"
    assert file.write(layout, path, lambda *_: None) == COUNTS | {"notRestorable": 0}
    return path


def counts_in(path, layout):
    with scratch(layout) as folder, file.opened(path, folder) as records:
        return records.count()


def test_a_backup_is_private_and_leaves_nothing_else_behind(backup, layout):
    assert backup.stat().st_mode & 0o777 == 0o600
    assert counts_in(backup, layout) == COUNTS
    assert {path.name for path in backup.parent.iterdir()} == {"data", backup.name}
    assert not list(layout.scratch.iterdir())


def test_it_holds_acknowledged_writes_that_cortex_has_not_saved(archive, layout, tmp_path):
    new = [of_triple(triple.id(), triple, 2.0, "agent") for triple in (Triple("s", "p", "a"), Triple("s", "p", "b"))]
    again = of_triple(TRIPLES[1].id(), TRIPLES[1], 2.0, "agent")
    deletes = [ending("triples", each, 3.0, "agent") for each in (TRIPLES[0].id(), new[0].id)]
    archive.apply([(seq, seq, change) for seq, change in enumerate([*new, again, *deletes], 2)])
    file.write(layout, path := tmp_path / "backup.gz", lambda *_: None)
    with file.opened(path, tmp_path) as records:
        assert sorted(entry.id for entry in records.present()) == sorted([new[1].id, *map(Triple.id, TRIPLES[1:])])


def test_restoring_one_counts_the_deletes_that_cannot_be_undone(backup, archive, layout, tmp_path):
    found = Triple("s", "p", "found")
    archive.apply_found(
        2, [of_proof("a" * 64, Kind.PROOF, UNKNOWN, 2.0, None), of_triple(found.id(), found, 2.0, None)]
    )
    with file.opened(backup, tmp_path) as copy, reading(layout.archive) as held:
        summary = plan.write(tmp_path / "plan", 1, "restore", plan.towards(copy.as_of(), held), held, ())
    assert (summary.total, summary.irreversible) == (2, 1)


def test_one_that_is_interrupted_leaves_the_last_in_place(backup, layout):
    def interrupt(*_):
        raise KeyboardInterrupt

    before = backup.read_bytes()
    with pytest.raises(KeyboardInterrupt):
        file.write(layout, backup, interrupt)
    assert backup.read_bytes() == before
    assert not list(backup.parent.glob(".*"))


def test_a_second_one_to_the_same_file_is_refused_while_the_first_is_written(backup, layout):
    def overlap(*_):
        with pytest.raises(SupervisorError, match="another backup or export is writing it"):
            file.write(layout, backup, lambda *_: None)
        assert file.write(layout, backup.with_name("other.gz"), lambda *_: None) == COUNTS | {"notRestorable": 0}

    assert file.write(layout, backup, overlap) == COUNTS | {"notRestorable": 0}
    assert counts_in(backup, layout) == COUNTS
    assert backup.stat().st_mode & 0o777 == 0o600


def test_one_that_does_not_read_back_is_not_called_good(archive, layout, tmp_path):
    def spoil(*_):
        (draft := next(tmp_path.glob(".*.draft"))).unlink()  # Or what the writer still buffers would mend it.
        draft.write_bytes(gzip.compress(b"bad sector"))

    with pytest.raises(SupervisorError, match="failed its check"):
        file.write(layout, tmp_path / "backup.gz", spoil)
    assert list(tmp_path.iterdir()) == [layout.data]


@pytest.mark.slow
def test_a_full_disk_gets_a_message_and_no_file(archive, layout, tmp_path):
    with Disk(tmp_path / "disk", 16) as disk, disk.full():
        with pytest.raises(SupervisorError, match="No space left"):
            file.write(layout, disk.folder / "backup.gz", lambda *_: None)
        assert not list(disk.folder.glob("*backup*"))


def test_any_cut_or_changed_byte_is_refused(backup, layout):
    whole, chance = backup.read_bytes(), random.Random(1)
    places = [*chance.sample(range(10, len(whole) - 9), 20), *range(len(whole) - 8, len(whole))]
    for place in places:
        for content in (whole[:place], whole[:place] + bytes([whole[place] ^ 0xFF]) + whole[place + 1 :]):
            backup.write_bytes(content)
            with pytest.raises(SupervisorError, match="Nothing has changed"):
                counts_in(backup, layout)


def test_a_plain_copy_is_read_with_its_log_and_left_as_it_is(archive, layout, tmp_path):
    copy = tmp_path / "copy.sqlite"
    shutil.copy(layout.archive, copy)
    shutil.copy(sqlite.log_of(layout.archive), sqlite.log_of(copy))
    before = copy.read_bytes()
    assert counts_in(copy, layout) == COUNTS
    assert copy.read_bytes() == before


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("PRAGMA user_version = 999", "a newer cortex-supervisor"),
        ("DROP TABLE entries", "not a copy of the archive"),
        ("DELETE FROM facts", "before the archive held everything"),
        ("UPDATE facts SET value = '['", "damaged"),
    ],
)
def test_a_database_that_is_not_a_whole_archive_is_refused(backup, layout, statement, message):
    backup.write_bytes(gzip.decompress(backup.read_bytes()))
    with closing(sqlite3.connect(backup, isolation_level=None)) as database:
        database.execute(statement)
    with pytest.raises(SupervisorError, match=message):
        counts_in(backup, layout)


def test_other_files_are_refused_with_the_cause(backup, layout):
    plain = gzip.decompress(backup.read_bytes())
    for content, message in (
        (b"", "it is empty"),
        (b'{"subject": "a"}', "use `import`"),
        (plain[:-1], "cut short"),
        (plain[:-4096], "cut short"),
        (plain[:-4096] + bytes(4096), "damaged"),
    ):
        backup.write_bytes(content)
        with pytest.raises(SupervisorError, match=message):
            counts_in(backup, layout)


def test_what_a_killed_command_left_goes_but_not_what_a_live_one_uses(layout):
    (left := layout.scratch / "left").mkdir(parents=True)
    with scratch(layout) as first, scratch(layout):
        assert first.exists()
        assert not left.exists()
