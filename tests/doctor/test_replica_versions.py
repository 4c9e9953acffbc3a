import os
import sqlite3

import pytest


@pytest.mark.parametrize(
    ("litestream", "sqlite", "codes"),
    [
        ("v0.5.17", (3, 51, 3), set()),
        ("0.6.0", (3, 44, 6), set()),
        ("v0.5.10", (3, 50, 7), {"replica_litestream"}),
        ("(development build)", (3, 51, 2), {"replica_litestream", "replica_sqlite"}),
        ("v0.5.18", (3, 45, 9), {"replica_sqlite"}),
    ],
)
def test_unsafe_versions_are_named_once_litestream_has_run(patient, monkeypatch, tmp_path, litestream, sqlite, codes):
    (program := tmp_path / "litestream").write_text(f"#!/bin/sh\necho '{litestream}'\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(sqlite3, "sqlite_version_info", sqlite)
    patient.layout.create()
    assert not patient.examine()
    (patient.layout.ours / ".archive.sqlite-litestream").mkdir()
    assert patient.examine().keys() == codes
