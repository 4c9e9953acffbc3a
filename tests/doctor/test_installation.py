"""The settings, the binary, the data folder, Mayros and the lanes."""

import json
import os
import socket
from types import SimpleNamespace

import pytest

from cortex_supervisor import doctor
from tests.support.binaries import real_cortex
from tests.support.remote import open_remote


def test_a_sound_installation_has_no_finding_and_is_left_as_it_was(patient):
    before = patient.files()
    assert patient.examine() == {}
    assert patient.files() == before
    assert not patient.layout.data.exists()


def test_a_wrong_setting_is_named(patient):
    patient.daemon.configure(supervisor={"holdMS": 1})
    assert "holdMS" in patient.has_only("fault", "settings_invalid")


def test_a_setting_with_no_effect_is_not_a_fault(patient):
    patient.daemon.configure(cortex={"requireAuth": True})
    assert "requireAuth" in patient.has_only("warning", "settings_note")


def test_a_missing_binary_is_a_fault_unless_none_is_to_be_spawned(patient):
    patient.daemon.binary.unlink()
    assert "update --latest" in patient.has_only("fault", "binary_missing")
    patient.daemon.configure(cortex={"autoStart": False})
    assert "cortex.autoStart" in patient.has_only("fault", "nothing_to_attach")


def test_a_binary_that_is_not_executable_is_told_from_a_missing_one(patient):
    patient.daemon.binary.chmod(0o644)
    assert "chmod +x" in patient.has_only("fault", "binary_not_executable")


@pytest.mark.parametrize(
    ("script", "strict", "level", "code", "said"),
    [
        ("echo libssl is missing >&2; exit 127", False, "fault", "binary_broken", "libssl is missing"),
        ("echo aingle-cortex 0.6.3", False, "fault", "version_bad", "panics"),
        ("echo aingle-cortex 0.4.0", False, "fault", "version_bad", "persists nothing"),
        ("echo aingle-cortex 0.5.0", True, "fault", "version_refused", "strictVersionCheck"),
        ("echo aingle-cortex 0.5.0", False, "warning", "version_old", "0.6.2"),
        ("echo aingle-cortex 0.10.0", False, "warning", "version_newer", "not journaled"),
        ('echo "version GLIBC_2.99 not found (required by it)" >&2; exit 1', False, "fault", "binary_broken", "GLIBC"),
        ("echo hello", False, "warning", "version_unknown", "no version"),
    ],
)
def test_the_binary_is_judged_by_running_it(patient, script, strict, level, code, said):
    patient.set_binary(script)
    patient.daemon.configure(cortex={"strictVersionCheck": strict})
    assert said in patient.has_only(level, code)


def test_the_real_release_that_panics_is_a_fault(patient):
    patient.daemon.install(real_cortex("0.6.3"))
    assert "0.6.3" in patient.has_only("fault", "version_bad")


def test_an_interrupted_update_is_pointed_out(patient):
    patient.layout.create()
    patient.layout.update_plan.write_text("{}")
    assert "undoes it" in patient.has_only("warning", "update_interrupted")


def test_a_file_in_the_place_of_the_data_folder_is_a_fault(patient):
    patient.layout.data.write_text("")
    assert str(patient.layout.data) in patient.examine()["not_a_folder"].message


@pytest.mark.parametrize("name", ["data", "ours", "database"])
def test_a_folder_that_cannot_be_written_is_a_fault(patient, monkeypatch, name):
    patient.layout.create()
    patient.layout.database.mkdir()
    closed = getattr(patient.layout, name)
    closed.chmod(0o500)
    if os.geteuid() == 0:  # Root may write anywhere.
        access = os.access
        monkeypatch.setattr(os, "access", lambda path, mode: path != closed and access(path, mode))
    assert f"{closed}." in patient.has_only("fault", "not_writable")


def test_our_folder_must_be_private(patient):
    patient.layout.create()
    patient.layout.ours.chmod(0o755)
    assert f"chmod 700 {patient.layout.ours}" in patient.has_only("fault", "not_private")


def test_a_file_that_cannot_be_read_is_named_and_the_rest_is_still_examined(patient):
    patient.layout.lock.mkdir(parents=True)
    patient.daemon.binary.unlink()
    found = patient.examine()
    assert {code: each.level for code, each in found.items()} == {"unreadable": "fault", "binary_missing": "fault"}
    assert str(patient.layout.lock) in found["unreadable"].message


@pytest.mark.parametrize(("mebibytes", "level", "code"), [(3, "fault", "disk_full"), (500, "warning", "disk_low")])
def test_free_space_is_held_against_what_the_journal_may_need(patient, monkeypatch, mebibytes, level, code):
    patient.daemon.configure(supervisor={"journal": {"maxBytes": 2**30}})
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=mebibytes * 2**20))
    assert f"{mebibytes} MiB" in patient.has_only(level, code)


def test_a_single_lane_comes_with_how_to_get_more(patient, monkeypatch):
    monkeypatch.setattr("cortex_supervisor.doctor.network.usable_lanes", lambda wanted: 1)
    assert "ifconfig lo0 alias" in patient.has_only("warning", "single_lane")
    patient.daemon.configure(supervisor={"lanes": 1})
    assert "supervisor.lanes" in patient.has_only("warning", "lanes_off")


def mayros_faults(patient, entries):
    """The mend of each fault."""
    file = patient.daemon.home / ".mayros" / "mayros.json"
    file.parent.mkdir(exist_ok=True)
    file.write_text(entries if isinstance(entries, str) else json.dumps({"plugins": {"entries": entries}}))
    return {code: each.mend for code, each in patient.examine().items() if each.level == "fault"}


def block(**cortex):
    return {"config": {"cortex": cortex}}


def test_a_mayros_that_leaves_the_starting_to_us_is_no_fault(patient):
    sidecar = block(port=patient.daemon.port, host="localhost", autoStart=False)
    assert mayros_faults(patient, {"memory-semantic": sidecar, "no-client-of-cortex": {}}) == {}
    assert "settings_note" not in patient.examine()
    assert mayros_faults(patient, {"memory-semantic": {"enabled": False}}) == {}


def test_a_mayros_that_spawns_its_own_cortex_is_a_fault(patient):
    faults = mayros_faults(patient, {"memory-semantic": block(port=patient.daemon.port)})
    assert list(faults) == ["mayros_spawns"]
    assert "`cortex-supervisor setup mayros`" in faults["mayros_spawns"]
    assert list(mayros_faults(patient, {})) == ["mayros_spawns", "mayros_port"]


def test_a_plugin_that_looks_for_cortex_elsewhere_is_a_fault(patient):
    port = patient.daemon.port
    faults = mayros_faults(
        patient,
        {
            "memory-semantic": block(port=port, autoStart=False),
            "skill-hub": block(port=patient.daemon.upstream_port),
            "cortex-sync": block(port=port, host="elsewhere.invalid"),
        },
    )
    assert list(faults) == ["mayros_port", "mayros_host"]
    assert f"skill-hub.config.cortex.port to {port}" in faults["mayros_port"]
    assert "cortex-sync.config.cortex.host to 127.0.0.1" in faults["mayros_host"]


def test_a_second_profile_is_not_told_to_take_mayros_from_the_first(patient):
    entries = {"memory-semantic": block(autoStart=False)}
    assert list(mayros_faults(patient, entries)) == ["mayros_port"]
    first = patient.daemon.home / ".mayros" / "cortex-supervisor.json5"
    first.write_text('{ supervisor: { dialect: "mayros" } }')
    assert patient.examine() == {}
    first.write_text("{ cortex: { port: 29090 } }")
    assert list(mayros_faults(patient, entries)) == ["mayros_port"]


def test_nothing_is_concluded_from_a_mayros_file_that_cannot_be_read(patient):
    assert mayros_faults(patient, "{ plugins: ") == {}
    assert "mayros.json" in patient.examine()["mayros_unreadable"].message


def test_a_daemon_of_another_version_is_named_with_the_way_to_change_over(patient, monkeypatch):
    patient.daemon.install()
    patient.daemon.start().wait_for(lambda status: status["status"] == "healthy")
    monkeypatch.setattr("cortex_supervisor.launch.drift.__version__", "7.0")
    found = patient.examine()["daemon_version"]
    assert "version 7.0 is installed" in found.message and "restart --daemon" in found.mend


def test_a_remote_listener_that_could_not_start_is_a_fault(patient):
    remote = open_remote(patient.daemon)
    assert patient.examine() == {}
    with socket.create_server(("127.0.0.1", remote.port)):
        assert "supervisor.remote.port" in patient.has_only("fault", "remote_unusable")
    open_remote(patient.daemon, certFile="missing.pem")
    assert "missing.pem for TLS" in patient.has_only("fault", "remote_unusable")


def test_a_trial_for_a_missing_program_says_where_programs_are_looked_for(patient):
    patient.daemon.configure(supervisor={"notify": [{"command": ["./tell-me.sh"]}]})
    [finding] = doctor.examine(patient.daemon.config, notify=True)["notify"]
    assert (finding.code, "the settings file's folder" in finding.mend) == ("notify_failed", True)
