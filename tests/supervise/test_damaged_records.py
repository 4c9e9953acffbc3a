"""Our own small files can be damaged too. None of them may take the daemon down."""

import pytest

from cortex_supervisor.cortex import binary
from cortex_supervisor.update.binaries import Binaries
from tests import standin
from tests.support.api import TRIPLES, stored_triples, triple


def test_expendable_records_are_ignored_and_an_unreadable_update_plan_waits_for_a_person(make_daemon):
    daemon = make_daemon()
    layout = daemon.layout
    layout.create()
    layout.incidents.write_text('{"version": 1, "incidents": 5}')
    layout.child_record.mkdir()
    layout.proven_binary.write_text("")
    layout.proven_record.write_text('{"version": 1}')
    layout.update_plan.write_text('{"version": 1, "target": 5}')

    status = daemon.start("failed").status()
    assert status["status"] == "unhealthy"
    assert f"remove {layout.update_plan}" in status["reasons"][0]["message"]
    assert daemon.http.post(TRIPLES, triple("kept")).status == 202

    layout.update_plan.unlink()
    assert daemon.control("POST", "restart").status == 200
    assert stored_triples(daemon.http) == ["kept"]


def test_with_no_room_for_its_output_the_version_is_unknown_only_until_there_is(make_daemon, tmp_path):
    binaries, path = Binaries(make_daemon(False).layout), standin.install(tmp_path / "cortex")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(binary.tempfile, "tempdir", str(tmp_path / "missing"))
        assert binaries.version(path) is None
    assert binaries.version(path) == (0, 9, 1)
