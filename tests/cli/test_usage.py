import json
import os
import shlex
import subprocess
import sys

import click
import pytest

import cortex_supervisor
from cortex_supervisor.cli import cli
from cortex_supervisor.settings.locate import fingerprint


def leaves(group=cli, path=()):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from leaves(command, (*path, name))
        else:
            yield pytest.param((*path, name), command, id=" ".join((*path, name)))


@pytest.mark.parametrize(("path", "command"), list(leaves()))
def test_every_command_takes_config_and_has_examples_that_parse(invoke, path, command):
    text = invoke(*path, "--help").stdout
    assert "--config FILE" in text
    examples = [shlex.split(line) for line in text.partition("Examples:")[2].strip().splitlines()]
    assert examples
    for example in examples:
        assert example[: len(path) + 1] == ["cortex-supervisor", *path]
        command.make_context(path[-1], example[len(path) + 1 :])


@pytest.mark.parametrize("words", [(), ("restore",), ("history", "purge")])
def test_help_works_as_a_command(invoke, words):
    result = invoke("help", *words)
    assert (result.exit_code, result.stdout) == (0, invoke(*words, "--help").stdout)


def test_version_names_the_program(invoke):
    assert invoke("--version").stdout == f"cortex-supervisor {cortex_supervisor.__version__}\n"


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("run --port many", 78, "not a valid integer"),
        ("run --port 70000", 78, "cortex.port"),
        ("run --config missing.json5", 78, "missing.json5: no such file"),
        ("ensure --config missing.json5", 78, "missing.json5: no such file"),
        ("--config x status", 2, "options go after the command: status --config"),
        ("ensure --timeout nan", 2, "expected 0 to"),
        ("stauts", 2, "Did you mean status?"),
        ("help stauts", 2, "Did you mean status?"),
        ("restore", 2, "say what to go back to"),
        ("restore --to yesterday", 2, "expected a time such as"),
        ("restore --to 2999-01-01", 2, "is in the future"),
        ("restore backup.gz --client agent", 2, "cannot go with FILE"),
        ("import -", 2, "add --yes or --dry-run"),
        ("history --since 1h --until 2h", 2, "--since is later than --until"),
        ("history --client agent purge", 2, "takes no filter"),
        ("history", 1, "there is no data folder"),
        ("start", 2, "Did you mean ensure or run?"),
        ("exec", 2, "Missing argument"),
        ("exec -- ''", 2, "name is empty"),
        ("update", 2, "either SOURCE or --latest"),
        ("update x --latest", 2, "either SOURCE or --latest"),
        ("queue drop", 2, "say what to drop"),
        ("queue drop 1 --pending", 2, "say what to drop"),
        ("queue drop 99999999999999999999", 2, "not in the range"),
    ],
)
def test_a_mistake_is_named_and_has_its_exit_code(invoke, arguments, code, message):
    result = invoke(*shlex.split(arguments))
    assert (result.exit_code, result.stdout) == (code, "")
    assert message in result.stderr


@pytest.mark.parametrize(("typed", "completed"), [("heal", "healthcheck"), ("queue drop --rej", "--rejected")])
def test_the_shell_completes_commands_and_options(invoke, typed, completed):
    environment = {
        "_CORTEX_SUPERVISOR_COMPLETE": "bash_complete",
        "COMP_WORDS": f"cortex-supervisor {typed}",
        "COMP_CWORD": str(len(typed.split())),
    }
    assert invoke(env=environment).stdout == f"plain,{completed}\n"


@pytest.mark.parametrize("command", ["status", "healthcheck", "ensure"])
def test_a_quick_command_imports_no_library_but_click(scripted, own_home, default_layout, command):
    mayros = "{plugins: {entries: {'memory-semantic': {config: {cortex: {autoStart: false}}}}}}"
    (own_home / ".mayros" / "mayros.json").write_text(mayros)
    scripted.contact["fingerprint"] = fingerprint(None)
    default_layout.contact.write_text(json.dumps(scripted.contact))
    program = f"""
import atexit, sys
before = set(sys.modules)
atexit.register(lambda: print(*set(sys.modules) - before, file=sys.stderr))
from cortex_supervisor.cli import cli
cli([{command!r}])
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    packages = {name.partition(".")[0] for name in done.stderr.split()}
    assert packages - sys.stdlib_module_names == {"click", "cortex_supervisor"}
    assert not packages & {"asyncio", "subprocess", "sqlite3", "logging"}


def test_config_shows_each_value_with_its_origin_and_no_secret(invoke, tmp_path):
    file = tmp_path / "settings.json5"
    file.write_text("{cortex: {authToken: 'Bearer hunter2', requireAuth: true}}")
    variable = {"CORTEX_SUPERVISOR_CORTEX__PORT": "20001"}
    text = invoke("config", "--config", file, env=variable)
    rows = {row.split()[0]: row.split()[1:] for row in text.stdout.splitlines()}
    assert rows["cortex.port"] == [*variable, "20001"]
    assert rows["supervisor.holdMs"] == ["default", "3000"]
    assert "requireAuth has no effect" in text.stderr
    document = invoke("config", "--config", file, "--json").stdout
    assert json.loads(document)["settings"]["cortex.requireAuth"] == {"value": True, "origin": str(file)}
    assert "hunter2" not in text.output + document


def test_text_that_the_terminal_cannot_encode_is_escaped(scripted):
    scripted.status["reasons"] = [{"message": "snow \u2603"}]
    command = [sys.executable, "-m", "cortex_supervisor", "status"]
    assert rb"snow \u2603" in subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "latin-1"})
