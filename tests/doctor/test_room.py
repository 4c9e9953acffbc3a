from cortex_supervisor import doctor
from cortex_supervisor.doctor import room
from tests.support.api import EVENTS, TRIPLES, events


def test_the_largest_part_comes_first_and_what_was_set_aside_can_go(patient):
    patient.layout.create()
    patient.layout.set_aside.mkdir()
    for path, size in ((patient.layout.set_aside / "old", 300), (patient.layout.log, 2)):
        with path.open("wb") as file:
            file.truncate(size * 2**20)
    assert str(patient.layout.set_aside) in patient.has_only("warning", "set_aside_large")
    said = doctor.examine(patient.daemon.config)["room"][0].message
    assert said == "The data folder takes 302.0 MiB: files set aside 300.0 MiB, the rest 2.0 MiB."


def test_many_traces_and_many_deleted_triples_are_named_with_or_without_a_daemon(patient, monkeypatch):
    monkeypatch.setattr(room, "MANY_TRACES", 4)
    daemon = patient.daemon
    daemon.install()
    daemon.start()
    assert daemon.http.post(EVENTS, events(*range(4))).status == 201
    daemon.wait_for(lambda status: status["archive"]["triples"] == 12)
    assert "4 traces" in patient.examine()["many_traces"].message
    daemon.stop()
    assert "traces.keepDays" in patient.examine()["many_traces"].mend

    daemon.configure(supervisor={"traces": {"keepDays": 30}})
    assert not patient.examine().keys() & {"many_traces", "much_deleted"}
    daemon.start()
    for each in daemon.http.get(TRIPLES).json["triples"][:6]:
        assert daemon.http.request("DELETE", f"{TRIPLES}/{each['id']}").status == 204
    daemon.stop()
    assert "history purge" in patient.examine()["much_deleted"].mend
