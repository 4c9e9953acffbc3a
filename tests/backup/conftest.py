import json
import os

import pytest
from click.testing import CliRunner

from cortex_supervisor.cli import cli
from tests.support.archive import start


@pytest.fixture
def daemon(make_daemon):
    return start(make_daemon(supervisor={"journal": {"flushMs": 50}}))


@pytest.fixture
def command(daemon, monkeypatch):
    """Runs one in this process, which saves starting Python. It is only for use while the daemon runs."""
    for name in os.environ.keys() - daemon.env.keys():
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(daemon.home))

    def run(name, *arguments, exit_code=0, **options):
        words = [name, "--config", daemon.config, *arguments]
        result = CliRunner().invoke(cli, list(map(str, words)), catch_exceptions=False, **options)
        assert result.exit_code == exit_code, result.output
        return result

    return run


@pytest.fixture
def history(command):
    return lambda *arguments: list(map(json.loads, command("history", "--json", *arguments).stdout.splitlines()))
