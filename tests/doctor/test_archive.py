from contextlib import closing

from cortex_supervisor import doctor, sqlite
from cortex_supervisor.archive.changes import of_triple
from cortex_supervisor.archive.file import ArchiveFile
from cortex_supervisor.archive.formats import FORMATS
from cortex_supervisor.cortex.routes import Store
from cortex_supervisor.cortex.triples import Triple


def test_with_no_daemon_the_archive_is_counted_and_shows_up_a_missing_graph(patient):
    layout, triple = patient.layout, Triple("s", "p", "o")
    layout.create()
    patient.daemon.configure(supervisor={"backup": {"folder": None}})
    with closing(sqlite.open_file(layout.archive, FORMATS, layout.set_aside)[0]) as connection:
        database = ArchiveFile(connection)
        database.apply_found(1, [of_triple(triple.id(), triple, 1.0, "agent")])
        database.note(origin="folder", filled=list(Store))
    assert "holds 1 triple" in patient.has_only("fault", "graph_missing")

    layout.database.mkdir()
    (layout.database / "db").touch()
    (finding,) = doctor.examine(patient.daemon.config)["archive"]
    assert finding.message.startswith("It is ready, 1 triple, 0 memories, 0 proofs")

    layout.archive.write_bytes(b"overwritten" * 1000)
    assert "fills a new one" in patient.has_only("fault", "archive_corrupt")
