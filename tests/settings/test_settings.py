import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from cortex_supervisor.errors import ConfigurationError
from cortex_supervisor.settings.keys import KEYS
from cortex_supervisor.settings.load import load
from cortex_supervisor.settings.locate import data_dir
from cortex_supervisor.settings.models import Settings

EXAMPLE = Path(__file__).resolve().parents[2] / "config/cortex-supervisor.json5"


pytestmark = pytest.mark.usefixtures("home")


@pytest.fixture
def file(home):
    return home / ".mayros/cortex-supervisor.json5"


def refusal(*arguments):
    with pytest.raises(ConfigurationError) as raised:
        load(*arguments)
    assert raised.value.exit_code == 78
    return str(raised.value)


def test_no_file_is_needed(home):
    loaded = load()
    backup = {"folder": home / ".local/state/cortex-supervisor/backups"}
    assert loaded.settings == Settings(cortex={"dataDir": home / ".mayros/cortex-data"}, supervisor={"backup": backup})
    assert (loaded.file, loaded.notes, loaded.secrets_dir) == (None, [], home / ".mayros")
    assert set(loaded.origins.values()) == {"default"}
    assert data_dir() == home / ".mayros/cortex-data"


def test_each_layer_beats_the_ones_below_it(home, file, monkeypatch):
    keys = ["timeoutMs", "maxRetries", "retryDelayMs", "circuitThreshold"]
    mayros = home / ".mayros/mayros.json"
    block = {"cortex": {"resilience": dict.fromkeys(keys, 11)}}
    mayros.write_text(json.dumps({"plugins": {"entries": {"memory-semantic": {"config": block}}}}))
    file.write_text(json.dumps({"cortex": {"resilience": dict.fromkeys(keys[1:], 22)}}))
    variable = "CORTEX_SUPERVISOR_CORTEX__RESILIENCE__RETRY_DELAY_MS"
    monkeypatch.setenv(variable, "33")
    monkeypatch.setenv("CORTEX_SUPERVISOR_CORTEX__RESILIENCE__CIRCUIT_THRESHOLD", "33")

    rows = load(flags={"cortex.resilience.circuitThreshold": 44}).rows()

    assert [row[1:] for row in rows if row[0].startswith("cortex.resilience.")] == [
        (11, str(mayros)),
        (22, str(file)),
        (33, variable),
        (44, "flag"),
        (30000, "default"),
    ]


def test_the_flag_names_the_file_before_the_variable_does(home, file, monkeypatch):
    for port, path in enumerate([file, home / "variable.json5", home / "flag.json5"], 1):
        path.write_text(f"{{cortex: {{port: {port}}}}}")
    assert load().settings.cortex.port == 1
    monkeypatch.setenv("CORTEX_SUPERVISOR_CONFIG", "~/variable.json5")
    assert load().settings.cortex.port == 2
    loaded = load(Path("../home/flag.json5"))
    assert (loaded.settings.cortex.port, loaded.file) == (3, home / "flag.json5")


@pytest.mark.parametrize("read", [load, data_dir])
def test_a_file_that_is_named_must_exist(read, home, monkeypatch):
    with pytest.raises(ConfigurationError, match=r"gone\.json5: no such file; it was named by --config"):
        read(home / "gone.json5")
    monkeypatch.setenv("CORTEX_SUPERVISOR_CONFIG", "gone.json5")
    with pytest.raises(ConfigurationError, match="named by CORTEX_SUPERVISOR_CONFIG"):
        read()


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf{\r\n  // caf\xc3\xa9\r\n  cortex: { port: 5000, },\r\n}\r\n",
        b'\xef\xbb\xbf{"$schema": "x.json", "cortex": {"port": 5000}}',
        b"{\r// old Mac\rcortex: {port: 5e3}}",
        b"{cortex: {port: 0x1388}}",
    ],
)
def test_a_file_works_however_an_editor_saved_it(file, content):
    file.write_bytes(content)
    assert load().settings.cortex.port == 5000


@pytest.mark.parametrize("content", ["", "\n", "// later\n/* maybe\n */"])
def test_a_file_with_nothing_in_it_changes_nothing(file, content):
    defaults = load().settings
    file.write_text(content)
    assert load().settings == defaults


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{cortex: {port: "5"}}', "cortex.port: expected a whole number, found text"),
        ("{cortex: {port: true}}", "cortex.port: expected a whole number, found true"),
        ("{cortex: {port: 1.5}}", "cortex.port: expected a whole number, found a number that is not whole"),
        ("{cortex: {port: Infinity}}", "cortex.port: expected a whole number"),
        ("{cortex: {port: 65536}}", "cortex.port: expected at most 65535"),
        ("{supervisor: {holdMs: -1}}", "supervisor.holdMs: expected at least 0"),
        ("{supervisor: {holdMs: 1e300}}", "supervisor.holdMs: expected less than"),
        ('{cortex: {autoStart: "no"}}', "cortex.autoStart: expected true or false, found text"),
        ("{cortex: {autoStart: 0}}", "cortex.autoStart: expected true or false, found a number"),
        ("{cortex: null}", "cortex: expected an object, found null"),
        ('{cortex: {dataDir: ""}}', "cortex.dataDir: expected a path"),
        ('{cortex: {dataDir: "C:\\new"}}', "cortex.dataDir: expected a path"),
        ('{cortex: {host: "http://localhost"}}', "cortex.host: expected an IP address or a host name"),
        ('{cortex: {host: "127.0.0.1:19090"}}', "cortex.host: expected an IP address or a host name"),
        ('{cortex: {host: "127.0.0.256"}}', "cortex.host: expected an IP address or a host name"),
        ('{cortex: {p2p: {manualPeers: ["nas"]}}}', "cortex.p2p.manualPeers[0]: expected host:port"),
        ('{supervisor: {extraArgs: "--p2p"}}', "supervisor.extraArgs: expected a list, found text"),
        ('{supervisor: {extraArgs: ["--db", "x"]}}', "supervisor.extraArgs[0]: --db is not allowed here"),
        ('{supervisor: {log: {level: "loud"}}}', "supervisor.log.level: expected 'debug', 'info', 'warning' or"),
        ("{supervisor: {holdms: 1}}", "supervisor.holdms: unknown key; did you mean holdMs?"),
        ("{cortex: {data_dir: 'x'}}", "cortex.data_dir: unknown key; did you mean dataDir?"),
        ("{cortex: {holdMs: 1}}", "cortex.holdMs: unknown key; did you mean supervisor.holdMs?"),
        ("{Cortex: {}}", "Cortex: unknown key; did you mean cortex?"),
        ("{_env_file: 'x'}", "_env_file: unknown key; expected one of cortex, supervisor"),
        ("{'cortex.port': 1}", "cortex.port: unknown key; write each part of a dotted name as an object"),
        ("{cortex: {port: 1, port: 2}}", "cortex.port: is given twice"),
        ('{"cortex": {}, "cortex": {}}', "cortex: is given twice"),
        ("{supervisor: {checks: [{name: 'a'}]}}", "supervisor.checks[0]: expected exactly one of url, tcp and"),
        ("{supervisor: {checks: [{name: 'a', tpc: 'a:1'}]}}", "supervisor.checks[0].tpc: unknown key; "),
        ("{supervisor: {checks: [{name: 'a', tcp: 'a:70000'}]}}", "supervisor.checks[0].tcp: expected host:port"),
        ("{supervisor: {checks: [{name: 'a', url: 'http://a:b'}]}}", "supervisor.checks[0].url: expected a URL"),
        ("{supervisor: {checks: [{name: 'a', command: [1]}]}}", "supervisor.checks[0].command[0]: expected text"),
        (
            "{supervisor: {checks: [{name: 'a', tcp: 'a:1'}, {name: 'a', tcp: 'a:2'}]}}",
            "supervisor.checks: expected a different name for each check, but 'a' is repeated",
        ),
        ("[]", "expected an object"),
        ("{\n  cortex: {}\n  supervisor: {}\n}", "line 3, near column 3: expected JSON5; look for a comma"),
        ("{\n  cortex: {\n}", "line 3, near column 2: the text ends too soon"),
        ("{\n  # note\n}", "line 2, near column 4: unexpected '#'"),
        ("{cortex: {host: \u201ca\u201d}}", "line 1, near column 17: unexpected '\u201c'"),
        pytest.param("[" * 5000, "is nested too deeply", id="deep"),
        pytest.param(" " * (2**20 + 1), "is larger than 1 MiB", id="large"),
    ],
)
def test_a_fault_is_one_line_with_the_file_the_place_and_what_is_expected(file, content, message):
    file.write_text(content)
    [line] = refusal().splitlines()
    assert line.startswith(f"{file}: {message}")


def test_a_file_that_is_no_text_is_refused(file, home):
    file.write_text("{}", encoding="utf-16")
    assert "save it as UTF-8" in refusal()
    assert refusal(home) == f"{home}: cannot be read: Is a directory"


def test_every_fault_is_reported_at_once_even_if_overridden(file):
    file.write_text("{cortex: {port: '1', hots: 'a'}}")
    assert len(refusal(None, {"cortex.port": 1}).splitlines()) == 2


def test_ports_must_differ_once_all_layers_are_in(file):
    file.write_text("{cortex: {port: 19092}}")
    assert f"cortex.port ({file}) and supervisor.upstreamPort (default) are both 19092" in refusal()
    assert load(flags={"supervisor.upstreamPort": 19090}).settings.cortex.port == 19092


@pytest.mark.parametrize(
    "content",
    [
        "{cortex: {authToken: hunter2}}",
        "{cortex: {authToken: 'hunter2\\n'}}",
        "{cortex: {authToken: ['hunter2']}}",
        "{cortex: {authTokn: 'hunter2'}}",
        "{cortex: {authToken: 'hunter2', authToken: 'hunter2'}}",
        "{cortex: {p2p: {seed: 'hunter2 !'}}}",
        "{supervisor: {env: 'KEY=hunter2'}}",
        "{supervisor: {checks: [{name: 'a', url: 'ftp://me:hunter2@a'}]}}",
    ],
)
def test_an_error_never_repeats_a_secret(file, content):
    file.write_text(content)
    assert "hunter" not in refusal()


def test_rows_are_json_with_secrets_masked(file):
    file.write_text("""{
      cortex: {authToken: 'hunter2', p2p: {seed: 'hunter2'}},
      supervisor: {
        env: {KEY: 'hunter2'},
        extraArgs: ['--cluster-secret', 'hunter2', '--flush-interval', '7', '--mcp-http-token=hunter2'],
        checks: [{name: 'a', url: 'http://me:hunter2@a/b?key=hunter2'},
                 {name: 'b', command: ['curl', '-H', 'Authorization: Bearer hunter2']}],
      },
    }""")
    loaded = load()
    assert "hunter" not in json.dumps([loaded.rows(), loaded.notes])
    values = {key: value for key, value, _ in loaded.rows()}
    assert list(values) == list(KEYS)
    assert values["supervisor.extraArgs"][:4] == ["--cluster-secret", "**********", "--flush-interval", "7"]
    assert values["supervisor.checks"][0]["url"] == "http://**********@a/b?**********"
    assert loaded.settings.cortex.auth_token.get_secret_value() == "hunter2"


def test_paths_start_at_whatever_gave_them(file, home, monkeypatch):
    file.write_text("""{
      cortex: {dataDir: '../data', binaryPath: '~/bin/c'},
      supervisor: {checks: [{name: 'a', command: ['./a.sh', './b']}, {name: 'b', command: ['true']}]},
    }""")
    loaded = load()
    assert loaded.settings.cortex.data_dir == loaded.secrets_dir == data_dir() == home / "data"
    assert loaded.settings.cortex.binary_path == home / "bin/c"
    assert [check.command for check in loaded.settings.supervisor.checks] == [(f"{file.parent}/a.sh", "./b"), ("true",)]

    monkeypatch.setenv("CORTEX_SUPERVISOR_CORTEX__DATA_DIR", "123")
    assert load().settings.cortex.data_dir == data_dir() == Path.cwd() / "123"
    assert load(flags={"cortex.dataDir": Path("flag")}).settings.cortex.data_dir == Path.cwd() / "flag"


def test_variables_are_read_as_their_keys_type(file, monkeypatch):
    file.write_text("{supervisor: {env: {A: 'file', B: 'file'}}}")
    for name, text in {
        "CORTEX__PORT": "",
        "CORTEX__AUTO_START": "False",
        "CORTEX__AUTH_TOKEN": "123",
        "CORTEX__P2P__MANUAL_PEERS": "['a:1', '[::1]:2']",
        "SUPERVISOR__HOLD_MS": "7",
        "SUPERVISOR__ENV__B": "1",
    }.items():
        monkeypatch.setenv(f"CORTEX_SUPERVISOR_{name}", text)
    cortex, supervisor = load().settings.cortex, load().settings.supervisor
    assert (cortex.port, cortex.auto_start, cortex.auth_token.get_secret_value()) == (19090, False, "123")
    assert (cortex.p2p.manual_peers, supervisor.hold_ms) == (("a:1", "[::1]:2"), 7)
    assert {name: value.get_secret_value() for name, value in supervisor.env.items()} == {"A": "file", "B": "1"}


def test_variables_without_our_prefix_are_not_settings(monkeypatch):
    monkeypatch.setenv("cortex", '{"port": 1}')
    assert load().settings.cortex.port == Settings().cortex.port == 19090


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("CORTEX__PORT", "many", "cortex.port: expected a whole number, found text"),
        ("CORTEX__AUTO_START", "maybe", "cortex.autoStart: expected true or false"),
        ("SUPERVISOR__EXTRA_ARGS", "--p2p", "supervisor.extraArgs: expected JSON5 such as ['one', 'two']"),
        ("CORTEX_PORT", "1", "unknown variable; did you mean CORTEX_SUPERVISOR_CORTEX__PORT?"),
        ("PORT", "1", "unknown variable; did you mean CORTEX_SUPERVISOR_CORTEX__PORT?"),
        ("HOLD_MS", "1", "unknown variable; did you mean CORTEX_SUPERVISOR_SUPERVISOR__HOLD_MS?"),
        ("CONFG", "1", "unknown variable; did you mean CORTEX_SUPERVISOR_CONFIG?"),
        ("XYZZY", "1", "unknown variable; expected a name such as"),
    ],
)
def test_a_bad_variable_is_named(monkeypatch, name, text, message):
    monkeypatch.setenv(f"CORTEX_SUPERVISOR_{name}", text)
    assert refusal().startswith(f"CORTEX_SUPERVISOR_{name}: {message}")


@pytest.mark.parametrize(
    ("flags", "note"),
    [
        ({"cortex.host": "0.0.0.0"}, "beyond loopback"),
        ({"cortex.host": "nas.example"}, "beyond loopback"),
        ({"cortex.requireAuth": True}, "cortex.requireAuth has no effect"),
        ({"cortex.dag.enabled": False}, "cortex.dag.enabled has no effect"),
        ({"supervisor.extraArgs": ["--flush-interval=5"]}, "Cortex ignores --flush-interval=VALUE"),
    ],
)
def test_a_risky_or_useless_value_gets_a_note(flags, note):
    [found] = load(flags=flags).notes
    assert note in found


@pytest.mark.parametrize("host", ["localhost", "127.0.0.2", "::1", "[::1]"])
def test_loopback_gets_no_note(host):
    loaded = load(flags={"cortex.host": host})
    assert (loaded.settings.cortex.host, loaded.notes) == (host.strip("[]"), [])


@pytest.mark.parametrize(
    ("content", "folder"),
    [
        ("{cortex: {dataDir: '~/d', prot: 1, port: 'x'}, supervisor: {holdMs: 1, holdMs: 2}}", "d"),
        ("{cortex: {\n // dataDir: '~/d',\n port: 1 oops", ".mayros/cortex-data"),
    ],
)
def test_the_data_folder_is_found_while_other_keys_are_wrong(file, home, content, folder):
    file.write_text(content)
    refusal()
    assert data_dir() == home / folder


@pytest.mark.parametrize(
    "content",
    [
        "{cortex: {dataDir: 5}}",
        "{cortex: {dataDir: null}}",
        "{cortex: {dataDir: 'a', dataDir: 'b'}}",
        "{cortex: {dataDir: 'a'}, cortex: {}}",
        "{cortex: {dataDir: 'a' oops",
    ],
)
def test_the_data_folder_is_never_guessed(file, content):
    file.write_text(content)
    with pytest.raises(ConfigurationError, match=re.escape(str(file))):
        data_dir()


def test_finding_the_data_folder_imports_nothing_heavy(file, home):
    file.write_text('{"cortex": {"dataDir": "~/d"}}')
    code = (
        "import sys; from cortex_supervisor.settings.locate import data_dir; "
        "print(data_dir(), {'pydantic', 'asyncio', 'json5', 'dotenv'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == f"{home}/d set()\n"


def test_the_example_file_holds_the_defaults_and_leaves_mayross_block_in_force(file):
    defaults, example = load(), load(EXAMPLE)
    assert (example.settings, example.notes, example.secrets_dir) == (defaults.settings, [], defaults.secrets_dir)
    assert {origin for key, origin in example.origins.items() if key.startswith("cortex.")} == {"default"}


def test_the_lines_that_the_example_file_comments_out_are_valid(file):
    defaults = load().settings
    file.write_text(re.sub(r"(?m)^ {4,}// (?=\w+: |\{)", "", EXAMPLE.read_text()))
    loaded = load()
    assert loaded.origins["cortex.p2p.port"] == str(file)
    assert loaded.settings.cortex == defaults.cortex
    assert len(loaded.settings.supervisor.checks) == 3


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("{cortex: {p2p: {enabled: true, mdns: true}}}", "cortex.p2p.mdns does nothing"),
        ("{supervisor: {extraArgs: ['--cluster']}}", "with --cluster, Cortex does not replicate"),
    ],
)
def test_what_cortex_ignores_or_botches_is_warned_of(file, text, said):
    file.write_text(text)
    [note] = load().notes
    assert note.startswith(str(file)) and said in note
