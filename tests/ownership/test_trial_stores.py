import sqlite3
from contextlib import closing

import pytest

from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.layout import Layout
from cortex_supervisor.ownership.trial_stores import copy_stores


@pytest.fixture
def layouts(tmp_path):
    made = Layout(tmp_path / "real #1?"), Layout(tmp_path / "trial")
    for layout in made:
        layout.create()
    return made


@pytest.mark.parametrize("locking", ["NORMAL", pytest.param("EXCLUSIVE", marks=pytest.mark.slow)])
def test_a_copy_has_what_is_still_in_the_log_of_an_open_store(layouts, locking):
    real, trial = layouts
    with closing(sqlite3.connect(real.journal, isolation_level=None)) as live:
        live.executescript(f"PRAGMA locking_mode = {locking}; PRAGMA journal_mode = WAL; CREATE TABLE t AS SELECT 7;")
        copy_stores(real, trial)
    with closing(sqlite3.connect(trial.journal)) as copy:
        assert copy.execute("SELECT * FROM t").fetchall() == [(7,)]


def test_a_damaged_store_is_left_for_the_start_to_deal_with(layouts):
    real, trial = layouts
    real.archive.write_text(damaged := "not a database" * 100)
    copy_stores(real, trial)
    assert real.archive.read_text() == trial.archive.read_text() == damaged


def test_a_store_that_cannot_be_opened_is_named(layouts):
    real, trial = layouts
    real.archive.mkdir()
    with pytest.raises(SupervisorError, match=r"cannot open .*archive\.sqlite: Is a directory"):
        copy_stores(real, trial)
