import json
import os
from pathlib import Path

import pytest

from cortex_supervisor.errors import ConfigurationError
from cortex_supervisor.settings.load import load
from cortex_supervisor.settings.locate import data_dir
from cortex_supervisor.settings.mayros import plugin_blocks

pytestmark = pytest.mark.usefixtures("home")


@pytest.fixture
def file(home):
    return home / ".mayros/mayros.json"


def write(file, value):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(value))


def config(cortex, **rest):
    return {"plugins": {"entries": {"memory-semantic": {"config": {"cortex": cortex}}}}, **rest}


def test_every_key_of_the_block_works_or_is_reported(file, home):
    working = {
        "host": "localhost",
        "port": 29090,
        "binaryPath": f"{home}/c",
        "dataDir": f"{home}/d",
        "strictVersionCheck": True,
        "resilience": {"timeoutMs": 1, "maxRetries": 0, "retryDelayMs": 2, "circuitThreshold": 3, "circuitResetMs": 4},
        "p2p": {"enabled": True, "port": 2000, "seed": None, "manualPeers": ["a:1"], "mdns": False},
    }
    idle = {"autoStart": False, "requireAuth": "wrong type", "dag": {"enabled": False}, "prot": 1}
    write(file, config(working | idle | {"authToken": "Bearer x"}))
    before = file.read_bytes()

    loaded = load()

    assert loaded.settings.cortex.model_dump(mode="json", by_alias=True).items() >= working.items()
    assert loaded.settings.cortex.auth_token.get_secret_value() == "Bearer x"
    assert loaded.settings.cortex.auto_start is True
    assert [note.partition(" has no effect")[0] for note in loaded.notes] == [
        f"{file}: cortex.{key}" for key in ("autoStart", "requireAuth", "dag.enabled", "prot")
    ]
    assert loaded.notes[-1].endswith("did you mean port?")
    assert loaded.secrets_dir == data_dir() == home / "d"
    assert file.read_bytes() == before


def test_the_file_is_found_by_mayross_variables_which_do_not_move_the_data(file, home, monkeypatch):
    write(file, config({"port": 1}))
    write(home / "other/.mayros/mayros.json", config({"port": 2, "binaryPath": "~/c"}))
    write(home / "other/state/mayros.json", config({"port": 3}))
    write(home / "other/named.json", config({"port": 4}))
    assert load().settings.cortex.port == 1
    monkeypatch.setenv("MAYROS_HOME", "~/other")
    assert load().settings.cortex.binary_path == home / "other/c"
    for name, value, port in [
        ("STATE_DIR", "~/empty", 2),
        ("STATE_DIR", "~/state", 3),
        ("CONFIG_PATH", "~/named.json", 4),
    ]:
        monkeypatch.setenv(f"MAYROS_{name}", value)
        assert load().settings.cortex.port == port
        assert load().settings.cortex.data_dir == data_dir() == home / ".mayros/cortex-data"


def test_variables_come_from_the_environment_then_each_dotenv_then_the_file(file, monkeypatch, capsys):
    monkeypatch.setenv("V1", "environment")
    Path(".env").write_bytes(b"\xef\xbb\xbfV2='cwd'\r\nnot a line\r\nexport V1=cwd\r\n")
    (file.parent / ".env").write_text("V1=state\nV2=state\nV3=state # note\n")
    env = {"V5": "env", "vars": dict.fromkeys(["V1", "V2", "V3", "V4"], "vars"), "shellEnv": {"enabled": True}}
    write(file, config({"dataDir": "/${V1}/${V2}/${V3}/${V4}/${V5}"}, env=env))
    assert load().settings.cortex.data_dir == data_dir() == Path("/environment/cwd/state/vars/env")
    assert "V2" not in os.environ
    assert capsys.readouterr().err == ""


def test_substitution_skips_escapes_lower_case_and_its_own_results_except_in_the_token(file, monkeypatch):
    monkeypatch.setenv("OUTER", "${INNER}")
    monkeypatch.setenv("INNER", "a")
    monkeypatch.setenv("lower", "b")
    block = {"dataDir": "/$${INNER}/${lower}/${OUTER}", "authToken": "${OUTER} ${lower}"}
    write(file, config(block | {"p2p": {"manualPeers": ["${INNER}:1"]}}))
    cortex = load().settings.cortex
    assert cortex.data_dir == Path("/${INNER}/${lower}/${INNER}")
    assert cortex.auth_token.get_secret_value() == "a b"
    assert cortex.p2p.manual_peers == ("a:1",)


@pytest.mark.parametrize(("value", "message"), [("${NOT_SET}/d", "needs the variable NOT_SET"), (5, "expected a path")])
def test_a_fault_in_a_value_that_we_need_stops_us_unless_it_is_overridden(file, home, value, message):
    write(file, config({"dataDir": value}))
    for read in (load, data_dir):
        with pytest.raises(ConfigurationError) as raised:
            read()
        assert str(raised.value).startswith(f"{file}: cortex.dataDir: {message}")
    write(file.parent / "cortex-supervisor.json5", {"cortex": {"dataDir": "~/d"}})
    assert load().settings.cortex.data_dir == data_dir() == home / "d"


def test_an_unset_variable_in_the_token_is_only_a_note(file):
    write(file, config({"port": 1, "authToken": "Bearer ${NOT_SET}"}))
    loaded = load()
    assert (loaded.settings.cortex.port, loaded.settings.cortex.auth_token) == (1, None)
    assert "NOT_SET" in loaded.notes[0]


def test_faults_in_parts_that_we_do_not_need_go_unnoticed(file):
    Path(".env").mkdir()
    file.write_text("""\ufeff{
      agents: {$include: './gone.json5'}, key: '${NOT_SET}', key: 2,
      plugins: {entries: {
        other: {$include: 5},
        'memory-semantic': {config: {embedding: {apiKey: '${NOT_SET}'}, cortex: {port: 1}}},
      }},
    }""")
    loaded = load()
    assert (loaded.settings.cortex.port, loaded.notes) == (1, [])


@pytest.mark.parametrize(
    ("content", "note"),
    [
        (b"{\n dataDir oops", "line 2"),
        (b"\xff\xfe{\0}\0", "is not UTF-8"),
        (json.dumps(config("localhost")).encode(), "the cortex block of memory-semantic is not an object"),
    ],
)
def test_a_file_that_cannot_be_used_is_a_note(file, home, content, note):
    file.write_bytes(content)
    loaded = load()
    assert loaded.settings.cortex.data_dir == data_dir() == home / ".mayros/cortex-data"
    [found] = loaded.notes
    assert found.startswith(f"{file}: {note}")


def test_includes_merge_deeply_join_lists_and_lose_to_their_siblings(file):
    one, two = file.parent / "parts/one.json5", file.parent / "parts/two.json5"
    write(two, {"port": 1, "dataDir": "data", "p2p": {"manualPeers": ["a:1"], "mdns": True}})
    write(one, config({"$include": "two.json5", "port": 2}))
    write(file.parent / "env.json5", {"env": {"vars": {"PEER": "b"}}})
    write(file, config({"p2p": {"manualPeers": ["${PEER}:2"]}}) | {"$include": ["parts/one.json5", "env.json5"]})
    loaded = load()
    cortex = loaded.settings.cortex
    assert (cortex.port, cortex.p2p.manual_peers, cortex.p2p.mdns) == (2, ("a:1", "b:2"), True)
    assert cortex.data_dir == data_dir() == file.parent / "parts/data"
    assert (loaded.origins["cortex.port"], loaded.origins["cortex.dataDir"]) == (str(one), str(two))


@pytest.mark.parametrize(
    ("name", "note"),
    [
        ("gone.json5", "cannot be read"),
        ("mayros.json", "includes itself"),
        ("../outside.json5", "is outside"),
        ("link.json5", "is outside"),
        ("1.json5", "more than 10 includes deep"),
        (5, "expected a path or a list of paths"),
    ],
)
def test_an_include_that_mayros_would_refuse_is_skipped_with_a_note(file, home, name, note):
    write(home / "outside.json5", {"port": 1})
    (file.parent / "link.json5").symlink_to(home / "outside.json5")
    for depth in range(1, 11):
        write(file.parent / f"{depth}.json5", {"$include": f"{depth + 1}.json5"})
    write(file.parent / "11.json5", {"port": 1})
    write(file, config({"$include": name, "host": "localhost"}))
    loaded = load()
    assert (loaded.settings.cortex.host, loaded.settings.cortex.port) == ("localhost", 19090)
    [found] = loaded.notes
    assert note in found


def test_each_plugins_block_is_resolved_and_only_the_sidecars_is_a_layer(file):
    assert (plugin_blocks().file, plugin_blocks().blocks) == (None, {})
    entries = {
        "memory-semantic": {"config": {"cortex": {"autoStart": False}}},
        "skill-hub": {"config": {"cortex": {"port": 1, "host": "${WHERE}", "authToken": "${NOT_SET}"}}},
        "agent-mesh": {"enabled": True},
        "cortex-sync": {"enabled": False, "config": {"cortex": {"port": 2}}},
    }
    write(file, {"env": {"WHERE": "a"}, "plugins": {"entries": entries}})
    found = plugin_blocks()
    assert found.file == file
    assert found.blocks == {
        "memory-semantic": {"autoStart": False},
        "skill-hub": {"port": 1, "host": "a"},
        "agent-mesh": {},
    }
    assert "cortex.authToken of skill-hub: needs the variable NOT_SET" in found.notes[0]
    assert load().settings.cortex.port == 19090


def test_a_second_profile_is_told_that_it_would_sync_with_the_same_peers(file, home):
    write(file, config({"p2p": {"enabled": True}}))
    work = {"cortex.dataDir": str(home / "work")}
    assert load().notes == load(flags=work | {"cortex.p2p.enabled": True}).notes == []
    assert "syncs with the same peers" in load(flags=work).notes[0]
