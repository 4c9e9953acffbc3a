import json
import os
import threading

import pytest
from click.testing import CliRunner

from cortex_supervisor.cli import cli
from cortex_supervisor.files import identity
from cortex_supervisor.launch import units
from cortex_supervisor.layout import Layout
from tests.cli.scripted import ScriptedDaemon


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    """No test sees the settings or the systemd units of whoever runs it."""
    for name in list(os.environ):
        if name.startswith(("CORTEX_SUPERVISOR_", "MAYROS_", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "NO_COLOR")):
            monkeypatch.delenv(name)
    folder = tmp_path / "own-home"
    folder.mkdir()
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setattr(units, "SYSTEM_UNITS", tmp_path / "system-units")
    return folder


@pytest.fixture
def invoke():
    """Runs a command in this process, which saves starting Python."""
    return lambda *arguments, **options: CliRunner().invoke(
        cli, list(map(str, arguments)), catch_exceptions=False, **options
    )


@pytest.fixture
def default_layout(own_home):
    layout = Layout(own_home / ".mayros" / "cortex-data")
    layout.create()
    return layout


@pytest.fixture
def scripted(default_layout):
    with ScriptedDaemon() as server:
        threading.Thread(target=server.serve_forever, args=[0.005]).start()
        server.contact |= {"folder": identity(default_layout.data), "settings": {}}
        default_layout.contact.write_text(json.dumps(server.contact))
        yield server
        server.released.set()
        server.shutdown()


@pytest.fixture
def project(make_daemon, monkeypatch):
    """An installation whose daemon the command under test is to start."""
    project = make_daemon()
    project.url = f"http://127.0.0.1:{project.port}"
    monkeypatch.setenv("STANDIN_TRACE", str(project.trace_path))
    return project
