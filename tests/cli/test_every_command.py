"""Each command once, for real. `make check-versions` runs this on other versions of Python and of our dependencies."""

import json
import subprocess

import click

from cortex_supervisor.cli import cli
from tests import standin
from tests.support.archive import start
from tests.support.backup import Client, now
from tests.support.daemon import COMMAND


def names_in(group):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if not isinstance(command, click.Group) or command.invoke_without_command:
            yield name
        if isinstance(command, click.Group):
            yield from (f"{name} {inner}" for inner in names_in(command))


def test_every_command_runs(make_daemon):
    daemon = start(make_daemon())
    then, units = now(), daemon.home / "units"
    Client(daemon.http, "agent").create("one")
    mayros = daemon.home / ".mayros" / "mayros.json"
    mayros.parent.mkdir(exist_ok=True)
    sidecar = {"config": {"cortex": {"port": daemon.port}}}
    mayros.write_text(json.dumps({"plugins": {"entries": {"memory-semantic": sidecar}}}))
    commands = {
        "setup mayros": ["--yes"],
        "status": [],
        "dashboard": ["--print"],
        "healthcheck": [],
        "ensure": [],
        "mcp": [],
        "exec": ["--", "true"],
        "doctor": [],
        "config": [],
        "logs": [],
        "reload": [],
        "restart": [],
        "update": [standin.install(daemon.home / "newer", version="0.9.0")],
        "queue list": [],
        "queue retry": [],
        "queue drop": ["--rejected"],
        "search": ["one"],
        "history": [],
        "backup": ["backup.gz"],
        "accept-loss": [],
        "export": ["export.jsonl"],
        "restore": ["--to", then, "--yes"],
        "import": ["export.jsonl", "--yes"],
        "history purge": ["--yes"],
        "service install": ["--user", "--destination", units],
        "service uninstall": ["--user", "--destination", units],
        "stop": [],
    }
    # `run` is the daemon itself, and the packaging check runs the demo.
    assert {*commands, "run", "demo"} == set(names_in(cli))
    for name, arguments in commands.items():
        config = [] if name == "service uninstall" else ["--config", daemon.config]
        command = [COMMAND, *name.split(), *config, *arguments]
        done = subprocess.run(
            command, env=daemon.env, cwd=daemon.home, input="", capture_output=True, text=True, timeout=90
        )
        assert done.returncode == 0, (name, done.stdout, done.stderr)
    assert "Usage:" in subprocess.check_output([COMMAND, "--help"], text=True)
    assert "Usage:" in subprocess.check_output([COMMAND, "demo", "--help"], text=True)
