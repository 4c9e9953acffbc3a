import subprocess
from pathlib import Path

import pytest

from cortex_supervisor.cortex import binary
from cortex_supervisor.cortex.binary import MINIMUM, Version
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.settings.models import Settings

BASE = ["--host", "127.0.0.1", "--port", "19092", "--db", "/data/graph.sled"]


def script(path, body=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def arguments(**settings):
    return binary.arguments(Settings(**settings), Path("/data/graph.sled"))


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path / "path"))
    return tmp_path


def test_mayross_binary_comes_before_the_one_on_the_path_if_it_is_executable(home):
    ours = home / ".mayros/bin/aingle-cortex"
    assert (binary.locate(None), binary.install_path(None)) == (None, ours)
    on_path = script(home / "path/aingle-cortex")
    assert binary.locate(None) == binary.install_path(None) == on_path
    script(ours)
    assert binary.locate(None) == ours
    ours.chmod(0o644)
    assert binary.locate(None) == on_path


def test_a_configured_path_has_no_fallback(home):
    script(home / "path/aingle-cortex")
    configured = home / "mine"
    assert (binary.locate(configured), binary.install_path(configured)) == (None, configured)
    assert binary.locate(home) is None
    assert binary.locate(script(configured)) == configured


def test_a_version_is_the_first_three_numbers_and_compares_as_numbers():
    assert str(Version.parse("AIngle Cortex v0.10.1-rc.1\nLicense 2.0.0")) == "0.10.1"
    assert Version.parse("v0.9") is None
    assert Version.parse("0.1.0") < MINIMUM < Version.parse("0.10.0")


@pytest.mark.parametrize(
    ("version", "fault"), [("0.3.7", "persists nothing"), ("0.4.0", "persists nothing"), ("0.6.3", "panics")]
)
def test_a_bad_version_has_its_fault_named(version, fault):
    assert fault in binary.known_fault(Version.parse(version))


@pytest.mark.parametrize("version", ["0.4.1", "0.6.2", "0.7.0", "0.9.1"])
def test_other_versions_have_no_known_fault(version):
    assert binary.known_fault(Version.parse(version)) is None


@pytest.mark.parametrize(
    ("body", "version"),
    [
        (r"printf 'AIngle Cortex v0.9.1\n\363\n'; echo 1.2.3 >&2", Version(0, 9, 1)),
        ("echo hello", None),
        ("echo cannot bind 127.0.0.1; exit 1", None),
    ],
)
def test_the_version_is_read_from_a_run_that_succeeds(tmp_path, body, version):
    assert binary.read_version(script(tmp_path / "c", body)) == version


def test_a_binary_that_serves_instead_is_kept_from_our_data_and_killed(tmp_path, monkeypatch):
    started, popen = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: started.append(popen(*a, **k)) or started[-1])
    assert binary.read_version(script(tmp_path / "c", "echo on 127.0.0.1; exec sleep 60"), timeout=0.1) is None
    [process] = started
    assert process.returncode == -9
    assert " ".join(process.args).endswith("--port 0 --memory")


def test_a_file_that_cannot_be_run_is_an_error_that_says_why(tmp_path):
    file = tmp_path / "c"
    with pytest.raises(SupervisorError, match="is missing"):
        binary.read_version(file)
    file.write_text("<html>")
    with pytest.raises(SupervisorError, match="check that it is an executable file"):
        binary.read_version(file)
    file.chmod(0o755)
    with pytest.raises(SupervisorError, match="not a program for this kind of machine"):
        binary.read_version(file)
    with pytest.raises(SupervisorError, match="libssl is missing"):
        binary.read_version(script(file, "echo libssl is missing >&2; exit 127"))


def test_there_are_no_p2p_flags_unless_it_is_enabled():
    assert arguments(cortex={"host": "0.0.0.0", "port": 1}) == BASE
    assert arguments(cortex={"p2p": {"enabled": False, "seed": "s", "mdns": True, "manualPeers": ["a:1"]}}) == BASE
    assert arguments(cortex={"p2p": {"enabled": True}}) == [*BASE, "--p2p", "--p2p-port", "19091"]


def test_p2p_gets_a_flag_for_each_peer_and_extra_arguments_come_last():
    p2p = {"enabled": True, "port": 2000, "seed": "s", "mdns": True, "manualPeers": ["a:1", "b:2"]}
    found = arguments(cortex={"p2p": p2p}, supervisor={"extraArgs": ["--flush-interval", "9"]})
    assert " ".join(found[len(BASE) :]) == (
        "--p2p --p2p-port 2000 --p2p-seed s --p2p-mdns --p2p-peer a:1 --p2p-peer b:2 --flush-interval 9"
    )


def test_a_child_inherits_nothing_that_is_meant_for_the_supervisor():
    ours = "NOTIFY_SOCKET WATCHDOG_USEC LISTEN_FDS INVOCATION_ID JOURNAL_STREAM MAINPID SYSTEMD_EXEC_PID"
    kept = {"PATH": "/bin", "CORTEX_URL": "u"}
    environ = dict.fromkeys([*ours.split(), "CORTEX_SUPERVISOR_CORTEX__AUTH_TOKEN"], "1") | kept
    assert binary.clean_environment(environ) == kept


def test_cortex_gets_the_secrets_and_a_quiet_log_unless_told_otherwise():
    secrets = {"AINGLE_JWT_SECRET": "j", "AINGLE_ADMIN_PASSWORD": "p"}
    found = binary.environment(Settings(), secrets, {"NOTIFY_SOCKET": "n", "AINGLE_JWT_SECRET": " j "})
    assert found == secrets | {"NO_COLOR": "1", "RUST_LOG": "aingle_cortex=info", "RUST_BACKTRACE": "0"}
    assert binary.environment(Settings(), secrets, {"RUST_LOG": "warn"})["RUST_LOG"] == "warn"
    settings = Settings(supervisor={"env": {"RUST_LOG": "debug"}})
    assert binary.environment(settings, secrets, {"RUST_LOG": "warn"})["RUST_LOG"] == "debug"


def test_a_binary_that_is_asked_for_its_version_gets_no_credentials(tmp_path, monkeypatch):
    monkeypatch.setenv("LAPTOP_TOKEN", "1")
    monkeypatch.setenv("PLAIN", "2")
    (program := tmp_path / "program").write_text('#!/bin/sh\necho "${LAPTOP_TOKEN:-0}.${PLAIN:-0}.3"\n')
    program.chmod(0o755)
    assert binary.read_version(program) == (0, 2, 3)
