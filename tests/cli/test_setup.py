"""`setup mayros`, and the commands that name it."""

import json
import os
import stat

import pytest

from cortex_supervisor.launch import json5_edit, mayros_setup
from cortex_supervisor.settings.mayros import plugin_blocks

NAMED = "`cortex-supervisor setup mayros`"
OFF = '"cortex": {"autoStart": false}'
ENTRIES = '"entries": {"memory-semantic": {"config": {' + OFF + "}}}"
PLUGINS = '"plugins": {' + ENTRIES + "}"


def sidecar(block):
    return "{plugins: {entries: {'memory-semantic': {config: {cortex: " + block + "}}}}}"


@pytest.fixture
def file(own_home):
    (own_home / ".mayros").mkdir(exist_ok=True)
    return own_home / ".mayros" / "mayros.json"


def copies(file):
    return list(file.parent.glob(f"{file.name}.before-setup.*"))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("{}", "{" + PLUGINS + "}"),
        ('{\n  "a": 1\n}\n', "{\n  " + PLUGINS + ',\n  "a": 1\n}\n'),
        (
            "\ufeff// é {\r\n{ // top\r\n\t// about a\r\n\ta: 'é',\r\n}\r\n// end",
            "\ufeff// é {\r\n{ // top\r\n\t" + PLUGINS + ",\r\n\t// about a\r\n\ta: 'é',\r\n}\r\n// end",
        ),
        ("{ /* x\n y */\n a: 1}", "{ /* x\n y */\n " + PLUGINS + ",\n a: 1}"),
        (
            "{a: [NaN, +.5, 0xF, 'x\\\ny'], new: -Infinity}",
            "{" + PLUGINS + ", a: [NaN, +.5, 0xF, 'x\\\ny'], new: -Infinity}",
        ),
        (
            "{plugins: {a: 1}, 'plu\\u0067ins' /* c */: {}}",
            "{plugins: {a: 1}, 'plu\\u0067ins' /* c */: {" + ENTRIES + "}}",
        ),
        (sidecar("{autoStart: /* why */ true, // on\n}"), sidecar("{autoStart: /* why */ false, // on\n}")),
        (sidecar("{autoStart: 'false'}"), sidecar("{autoStart: false}")),
        (sidecar("{ // autoStart: false\n}"), sidecar('{"autoStart": false // autoStart: false\n}')),
        (sidecar("{ authToken: 'hunter2' }"), sidecar("{ \"autoStart\": false, authToken: 'hunter2' }")),
    ],
)
def test_only_that_setting_changes_and_only_once(invoke, file, old, new):
    file.write_bytes(old.encode())
    result = invoke("setup", "mayros", "--yes")
    assert (result.exit_code, file.read_bytes()) == (0, new.encode())
    assert "restart Mayros" in result.stdout and "hunter2" not in result.output
    again = invoke("setup", "mayros")
    assert (again.exit_code, file.read_bytes()) == (0, new.encode())
    assert "Nothing to change" in again.stdout
    [copy] = copies(file)
    assert copy.read_bytes() == old.encode() and str(copy) in result.stdout


@pytest.mark.parametrize(
    ("flags", "answer", "code", "changes"),
    [(["--dry-run", "--yes"], "", 0, False), ([], "n\n", 1, False), ([], "", 1, False), ([], "y\n", 0, True)],
)
def test_the_change_is_shown_and_asked_about(invoke, file, flags, answer, code, changes):
    file.write_text(old := "{\n  a: 1,\n}")
    result = invoke("setup", "mayros", *flags, input=answer)
    assert f"line 2 of {file} gets:\n  {PLUGINS}," in result.stdout
    assert (result.exit_code, file.read_text() != old, bool(copies(file))) == (code, changes, changes)


def test_the_link_the_mode_and_the_owner_stay(invoke, file, tmp_path):
    target = tmp_path / "dotfiles.json5"
    target.write_text("{}")
    target.chmod(0o640)
    owner = (4321, 4322) if os.geteuid() == 0 else (target.stat().st_uid, target.stat().st_gid)
    os.chown(target, *owner)
    file.symlink_to(target)
    assert invoke("setup", "mayros", "--yes").exit_code == 0
    assert file.readlink() == target and OFF in target.read_text()
    [copy] = copies(target)
    for status in (target.stat(), copy.stat()):
        assert (stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid) == (0o640, *owner)


@pytest.mark.parametrize(
    ("main", "included"),
    [
        ("{$include: './more.json5'}", sidecar("{autoStart: true, host: 'localhost'}")),
        (sidecar("{$include: ['./more.json5']}"), "{autoStart: true, host: 'localhost'}"),
    ],
)
def test_an_included_file_is_overridden_and_not_changed(invoke, file, main, included):
    file.write_text(main)
    (more := file.with_name("more.json5")).write_text(included)
    assert invoke("setup", "mayros", "--yes").exit_code == 0
    assert plugin_blocks().blocks["memory-semantic"] == {"autoStart": False, "host": "localhost"}
    assert more.read_text() == included


@pytest.mark.parametrize(
    "included", [sidecar("{autoStart: false}"), "{plugins: {entries: {'memory-semantic': {enabled: false}}}}"]
)
def test_a_mayros_that_starts_nothing_is_left_alone(invoke, file, included):
    file.write_text(old := "{$include: './more.json5'}")
    file.with_name("more.json5").write_text(included)
    assert "Nothing to change" in invoke("setup", "mayros", "--yes").stdout
    assert (file.read_text(), copies(file)) == (old, [])


@pytest.mark.parametrize(
    ("old", "code", "message"),
    [
        (None, 78, "MAYROS_CONFIG_PATH"),
        (b"{plugins: ", 78, "the text ends too soon"),
        ("{}".encode("utf-16"), 78, "save it as UTF-8"),
        (b"[]", 78, "the top level is not an object"),
        (b"{plugins: {entries: []}}", 78, "plugins.entries is not an object"),
        (b"// nothing yet\n", 1, "by hand"),
    ],
)
def test_a_file_that_cannot_be_edited_is_explained_and_untouched(invoke, file, old, code, message):
    if old:
        file.write_bytes(old)
    result = invoke("setup", "mayros", "--yes")
    assert (result.exit_code, message in result.stderr) == (code, True), result.output
    assert [each.read_bytes() for each in file.parent.iterdir()] == ([old] if old else [])


def test_mayros_is_not_left_without_a_cortex_on_its_port(invoke, file):
    file.write_text("{}")
    result = invoke("setup", "mayros", "--yes", env={"CORTEX_SUPERVISOR_CORTEX__PORT": "20001"})
    assert (result.exit_code, file.read_text()) == (78, "{}")
    assert "port 19090, and this profile serves on 20001" in result.stderr


def test_a_file_that_changes_while_we_ask_is_left_alone(invoke, file, monkeypatch):
    file.write_text("{}")
    monkeypatch.setattr("click.confirm", lambda *_, **__: file.write_text("{theirs: 1}"))
    result = invoke("setup", "mayros")
    assert (result.exit_code, file.read_text()) == (1, "{theirs: 1}")
    assert "changed meanwhile" in result.stderr


def test_an_edit_that_would_change_more_is_not_made(invoke, file, monkeypatch):
    file.write_text("{a: 1}")
    monkeypatch.setattr(mayros_setup, "with_value", lambda *_: json5_edit.Edited("{", PLUGINS, ", a: true}"))
    result = invoke("setup", "mayros", "--yes")
    assert (result.exit_code, file.read_text()) == (1, "{a: 1}")
    assert "more than that setting" in result.stderr


@pytest.mark.parametrize("command", ["status", "ensure"])
def test_it_is_named_only_while_mayros_may_start_a_cortex_on_this_port(invoke, scripted, default_layout, file, command):
    default_layout.contact.write_text(json.dumps(scripted.contact | {"settings": {"cortex.port": 19090}}))
    assert NAMED not in invoke(command).output
    for text in (sidecar("{port: 29090}"), "{plugins: "):
        file.write_text(text)
        assert NAMED not in invoke(command).output
    for text in ("{ // autoStart: false\n}", "{plugins: {entries: {other: {config: {cortex: {autoStart: false}}}}}}"):
        file.write_text(text)
        assert NAMED in invoke(command).output
    invoke("setup", "mayros", "--yes")
    assert NAMED not in invoke(command).output


def test_the_ensure_that_starts_the_daemon_names_it_too(invoke, project, file):
    file.write_text(sidecar(f"{{port: {project.port}}}"))
    result = invoke("ensure", "--config", project.config)
    assert (result.stdout, NAMED in result.stderr) == (f"{project.url}\n", True)
