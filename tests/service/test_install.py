import json
import os
import pwd
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from cortex_supervisor import ensure
from cortex_supervisor.cli import cli
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.launch import units
from cortex_supervisor.service import installation

SOCKET = "cortex-supervisor.socket"
AWKWARD = '50% of "$HOME" \\ é'
QUOTED = '50%% of \\"$HOME\\" \\\\ é'
ME = pwd.getpwuid(os.geteuid()).pw_name
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Nothing here sees the real home of any user, or the system's units."""
    for name in list(os.environ):
        if name.startswith(("CORTEX_SUPERVISOR_", "MAYROS_", "AINGLE_", "XDG_", "SUDO_")):
            monkeypatch.delenv(name)
    home = tmp_path / "home"
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    monkeypatch.chdir(home)
    monkeypatch.setattr(units, "SYSTEM_UNITS", tmp_path / "system")
    return home


@pytest.fixture
def other(tmp_path, monkeypatch):
    """Another user, with a home."""
    entry = pwd.struct_passwd(("other", "x", 54321, 54321, "", str(tmp_path / "other"), "/bin/sh"))
    users = {key: user for user in (entry, pwd.getpwuid(0)) for key in (user.pw_name, user.pw_uid)}
    monkeypatch.setattr(installation.pwd, "getpwnam", users.__getitem__)
    monkeypatch.setattr(installation.pwd, "getpwuid", users.__getitem__)
    return give_away(Path(entry.pw_dir))


def give_away(folder):
    folder.mkdir()
    os.chown(folder, 54321, 54321)
    return folder


@pytest.fixture
def systemctl(home, monkeypatch):
    """Notes its arguments, and fails if the file `failing` exists. It is alone on PATH."""
    program = home / "bin" / "systemctl"
    program.parent.mkdir()
    program.write_text(f'#!/bin/sh\necho "$@" >> "{home}/calls"\necho "no bus" >&2\n[ ! -e "{home}/failing" ]\n')
    program.chmod(0o755)
    (home / "calls").touch()
    monkeypatch.setenv("PATH", str(program.parent))
    return lambda: (home / "calls").read_text().splitlines()


def install(*arguments, code=0):
    return service("install", *arguments, code=code)


def service(*arguments, code=0):
    result = CliRunner().invoke(cli, ["service", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def settings(file, **cortex):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps({"cortex": cortex}))
    return file


def values(unit, key):
    return [line.partition("=")[2] for line in unit.read_text().splitlines() if line.startswith(f"{key}=")]


def user_unit():
    return Path.home() / ".config/systemd/user" / units.UNIT


def system_unit():
    return units.SYSTEM_UNITS / units.UNIT


def test_a_user_unit_is_written_where_systemd_and_ensure_look_and_the_next_commands_are_printed(home):
    printed = install("--user").stdout
    assert values(user_unit(), "ExecStart") == [f":{sys.executable} -P -m cortex_supervisor run"]
    assert units.unit_for(home / ".mayros/cortex-data") == (["--user"], units.UNIT)
    assert [line.strip() for line in printed.splitlines() if line.startswith("  ")] == [
        "systemctl --user daemon-reload",
        "systemctl --user enable --now cortex-supervisor.service",
        "loginctl enable-linger",
    ]
    assert list(user_unit().parent.iterdir()) == [user_unit()]
    assert not (home / ".mayros").exists()


@pytest.mark.parametrize("kind", [["--user"], ["--run-as", ME]], ids=["user", "system"])
def test_systemd_accepts_units_whose_paths_need_escaping(kind, home, monkeypatch, systemd_program):
    analyze = systemd_program("systemd-analyze")
    python = home / "100% $bin" / "python"
    python.parent.mkdir()
    python.symlink_to(sys.executable)
    monkeypatch.setattr(sys, "executable", str(python))
    settings(home / AWKWARD / "settings.json5", dataDir="data", host="localhost", port=29090)
    install(*kind, "--socket", "--config", f"{AWKWARD}/settings.json5", "--destination", "units")

    unit, socket = home / "units" / units.UNIT, home / "units" / SOCKET
    checked = subprocess.run([analyze, "verify", unit, socket], capture_output=True, text=True)
    assert (checked.returncode, checked.stderr) == (0, "")
    assert values(unit, "ExecReload") == [
        f':"{home}/100%% $bin/python" -P -m cortex_supervisor reload --config "{home}/{QUOTED}/settings.json5"'
    ]
    assert values(unit, "X-DataDir") == [f"{home}/{AWKWARD}/data"]
    assert values(unit, "Requires") == values(unit, "Also") == [SOCKET]
    assert "127.0.0.1:29090" in values(socket, "ListenStream")
    promised = {"Type": "notify", "KillMode": "mixed", "OOMPolicy": "continue", "RestartPreventExitStatus": "78"}
    assert {key: values(unit, key) for key in promised} == {key: [value] for key, value in promised.items()}
    assert not user_unit().exists() and not system_unit().exists()


@pytest.mark.parametrize("name", ["ends in a space ", "ends in a backslash\\", "@RUN@"])
def test_ensure_finds_the_unit_of_an_oddly_named_data_folder(name, home):
    install("--user", "--config", settings(home / "settings.json5", dataDir=name))
    assert units.unit_for(home / name) == (["--user"], units.UNIT)
    assert "\\\n" not in user_unit().read_text()


def test_the_unit_gets_the_paths_that_the_shell_gave_and_no_secret(home, monkeypatch):
    block = {"plugins": {"entries": {"memory-semantic": {"config": {"cortex": {"dataDir": "~/graph"}}}}}}
    (home / "elsewhere.json").write_text(json.dumps(block))
    (home / "tools").mkdir()
    (home / "tools/aingle-cortex").touch(0o755)
    monkeypatch.setenv("PATH", "tools:/usr/bin")
    monkeypatch.setenv("MAYROS_CONFIG_PATH", "elsewhere.json")
    monkeypatch.setenv("CORTEX_SUPERVISOR_CONFIG", settings(home / "ours.json5").name)
    monkeypatch.setenv("CORTEX_SUPERVISOR_CORTEX__AUTH_TOKEN", "Bearer hidden")

    assert "will not have CORTEX_SUPERVISOR_CORTEX__AUTH_TOKEN" in install("--user").stderr
    assert "hidden" not in user_unit().read_text()
    assert values(user_unit(), "X-DataDir") == [f"{home}/graph"]
    assert values(user_unit(), "ExecStart")[0].endswith(f"run --config {home}/ours.json5")
    environment = dict(each.split("=") for each in values(user_unit(), "Environment"))
    assert environment["MAYROS_CONFIG_PATH"] == f"{home}/elsewhere.json"
    assert environment["PATH"].startswith(f"{home}/tools:")


def test_installing_again_keeps_an_edited_unit_and_brings_the_socket_up_to_date(home):
    install("--user", "--socket")
    edited = user_unit().read_text() + "# mine\n"
    user_unit().write_text(edited)
    settings(home / ".mayros/cortex-supervisor.json5", host="::1", port=29090)

    assert f"systemctl --user restart {units.UNIT} {SOCKET}" in install("--user").stdout
    assert values(user_unit().with_name(SOCKET), "ListenStream") == ["[::1]:29090"]
    install("--user")
    assert Path(f"{user_unit()}.old").read_text() == edited


def test_a_second_data_folder_needs_a_name_and_a_data_folder_has_one_unit(home):
    install("--user")
    first = user_unit().read_text()
    work = ["--user", "--config", settings(home / "work.json5", dataDir="work", port=29090)]
    assert "--name" in install(*work, code=1).stderr
    assert "--name" in install(*work, "--destination", "units", code=1).stderr
    assert "is already the service for" in install("--user", "--name", "twin", code=1).stderr

    assert "enable --now cortex-supervisor-work.service" in install(*work, "--name", "work", "--socket").stdout
    unit = user_unit().with_name("cortex-supervisor-work.service")
    assert values(unit, "Requires") == values(unit, "Also") == ["cortex-supervisor-work.socket"]
    assert values(unit.with_suffix(".socket"), "ListenStream") == ["127.0.0.1:29090"]
    assert values(unit, "SyslogIdentifier") == ["cortex-supervisor-work"]
    assert (user_unit().read_text(), len(list(unit.parent.iterdir()))) == (first, 3)


def test_ensure_starts_the_unit_of_its_own_data_folder(home, systemctl):
    install("--user")
    for name in ("home", "work"):
        install("--user", "--name", name, "--config", settings(home / f"{name}.json5", dataDir=name))
    (home / "failing").touch()
    with pytest.raises(SupervisorError, match=r"journalctl --user -u cortex-supervisor-work\.service") as failed:
        ensure(home / "work.json5")
    assert "`service uninstall --user --name work`" in str(failed.value)
    assert systemctl() == ["--user start cortex-supervisor-work.service"]


@pytest.mark.parametrize("which", [["--name", "work"], ["--config", "work.json5"]], ids=["name", "config"])
def test_uninstall_stops_and_removes_one_service_and_keeps_its_data(which, home, systemctl):
    install("--user")
    install("--user", "--name", "work", "--socket", "--config", settings(home / "work.json5", dataDir="work"))
    drop_in = user_unit().with_name("cortex-supervisor-work.service.d")
    for folder in (drop_in, home / "work"):
        folder.mkdir()

    assert f"Left {drop_in}" in service("uninstall", "--user", *which).stdout
    assert sorted(user_unit().parent.iterdir()) == [drop_in, user_unit()]
    assert (home / "work").exists()

    again = service("uninstall", "--user", *which).stdout
    assert again.startswith("There is no") and f"Installed with --user: {units.UNIT}" in again
    assert systemctl() == [
        "--user disable --now cortex-supervisor-work.service cortex-supervisor-work.socket",
        "--user daemon-reload",
    ]


def test_when_systemd_cannot_be_reached_uninstall_removes_a_unit_only_if_its_daemon_is_gone(
    home, systemctl, make_daemon
):
    daemon = make_daemon(False).start("absent")
    install("--user", "--config", daemon.config)
    link = user_unit().parent / "default.target.wants" / units.UNIT
    link.parent.mkdir()
    link.symlink_to(user_unit())
    (home / "failing").touch()

    assert "the daemon still runs" in service("uninstall", "--user", code=1).stderr
    assert link.exists()
    daemon.stop()
    assert "no bus" in service("uninstall", "--user").stdout
    assert not list(user_unit().parent.rglob("cortex-supervisor*"))


def test_uninstall_from_another_folder_leaves_systemd_alone(home, systemctl):
    install("--user", "--destination", "units")
    service("uninstall", "--user", "--destination", "units")
    assert (list((home / "units").iterdir()), systemctl()) == ([], [])


def test_the_system_unit_may_write_only_its_own_folders(home):
    (home / ".mayros").mkdir()
    (home / "graph").mkdir()
    install("--run-as", ME, "--config", settings(home / "settings.json5", dataDir="graph"))
    inside = [each for each in values(system_unit(), "ReadWritePaths") if str(home) in each]
    assert inside == [f"-{home}/.local/state/cortex-supervisor", f"-{home}/.mayros", f"-{home}/graph"]
    assert (home / ".local/state/cortex-supervisor").stat().st_mode & 0o777 == 0o700
    assert system_unit().stat().st_mode & 0o777 == 0o644


@as_root
def test_root_runs_the_service_only_when_named():
    assert "would run as root" in install(code=1).stderr
    assert not system_unit().exists()
    install("--run-as", "root")
    assert values(system_unit(), "User") == ["root"]


@as_root
def test_under_sudo_the_service_has_the_callers_home_and_settings(other, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "other")
    settings(other / ".mayros/cortex-supervisor.json5", dataDir="~/graph")
    assert "  sudo systemctl daemon-reload" in install().stdout
    assert values(system_unit(), "User") == ["other"]
    assert values(system_unit(), "X-DataDir") == [f"{other}/graph"]
    assert "without sudo" in install("--user", code=1).stderr


@as_root
def test_the_service_runs_as_the_owner_of_the_data_and_as_nobody_else(home, other):
    config = settings(home / "settings.json5", dataDir=str(give_away(home / "graph")))
    assert "belongs to other" in install("--config", config, "--run-as", "root", code=1).stderr
    install("--config", config)
    assert values(system_unit(), "User") == ["other"]
    assert values(system_unit(), "Environment") == [f"HOME={other}"]


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["--user", "--run-as", ME], 2, "a user unit runs as you"),
        (["--run-as", "no such user"], 1, "there is no user no such user"),
        (["--user", "--name", "../work"], 2, "letters, digits"),
        (["--user", "--name", ""], 2, "letters, digits"),
        (["--user", "--config", "missing.json5"], 78, "no such file"),
        (["--user", "--config", "bad.json5"], 78, "cortex.port"),
        (["--user", "--config", "two\nlines.json5"], 1, "control character"),
        (["--user", "--destination", "bad.json5/units"], 1, "Not a directory"),
    ],
)
def test_a_refusal_says_why_and_writes_nothing(arguments, code, message, home):
    settings(home / "bad.json5", port="high")
    settings(home / "two\nlines.json5")
    assert message in install(*arguments, code=code).stderr
    assert not list(home.parent.rglob("cortex-supervisor*"))


def test_an_interpreter_that_systemd_would_refuse_is_refused_now(monkeypatch):
    monkeypatch.setattr(sys, "executable", "/home/o'clock/bin/python")
    assert "has a quote" in install("--user", code=1).stderr


def test_a_variable_in_the_data_folders_variable_is_expanded_for_the_unit(home, monkeypatch):
    monkeypatch.setenv("CORTEX_SUPERVISOR_CORTEX__DATA_DIR", "$HOME/graph")
    install("--user")
    assert values(user_unit(), "X-DataDir") == [f"{home}/graph"]
    assert f"CORTEX_SUPERVISOR_CORTEX__DATA_DIR={home}/graph" in values(user_unit(), "Environment")


def test_a_unit_keeps_to_the_state_folder_that_commands_use(home, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(home / "state"))
    install("--user")
    assert f"XDG_STATE_HOME={home}/state" in values(user_unit(), "Environment")


def test_the_system_unit_lets_cortex_have_its_network_and_says_how_to_let_accounts_in(tmp_path):
    result = CliRunner().invoke(cli, ["service", "install", "--run-as", ME])
    allowed = "root" if ME == "root" else f"{ME} and root"
    assert f"Only {allowed} may connect" in result.stdout and 'accounts: ["NAME"]' in result.stdout
    assert "\nRestrictNamespaces=user net\n" in (tmp_path / "system" / units.UNIT).read_text()


def test_the_system_unit_may_write_scheduled_backups(home, tmp_path):
    (folder := tmp_path / "backups").mkdir()
    (home / "settings.json5").write_text(json.dumps({"supervisor": {"backup": {"folder": str(folder)}}}))
    install("--run-as", ME, "--config", "settings.json5")
    assert f"-{folder}" in values(system_unit(), "ReadWritePaths")


def test_uninstall_goes_by_a_data_folder_that_a_variable_names(home, monkeypatch):
    install("--user", "--destination", "units")
    monkeypatch.setenv("CORTEX_SUPERVISOR_CORTEX__DATA_DIR", str(home / "work"))
    install("--user", "--name", "work", "--destination", "units")
    service("uninstall", "--user", "--destination", "units")
    assert [unit.name for unit in (home / "units").iterdir()] == [units.UNIT]
