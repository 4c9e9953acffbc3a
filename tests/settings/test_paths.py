"""Variables and relative paths, in every setting that names a file."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from cortex_supervisor.errors import ConfigurationError
from cortex_supervisor.settings.load import load
from cortex_supervisor.settings.locate import data_dir
from tests.support.daemon import COMMAND

VARIABLE = "CORTEX_SUPERVISOR_CORTEX__DATA_DIR"


@pytest.fixture
def configure(home):
    file = home / ".mayros/cortex-supervisor.json5"
    return lambda **blocks: file.write_text(json.dumps(blocks))


@pytest.mark.parametrize("written", ["$HOME/graph", "${HOME}/graph", "~/graph"])
def test_the_data_folder_is_expanded_wherever_it_is_given(home, configure, monkeypatch, written):
    assert load(flags={"cortex.dataDir": written}).settings.cortex.data_dir == home / "graph"
    configure(cortex={"dataDir": written})
    assert load().settings.cortex.data_dir == data_dir() == home / "graph"
    configure()
    monkeypatch.setenv(VARIABLE, written)
    assert load().settings.cortex.data_dir == data_dir() == home / "graph"


@pytest.mark.parametrize(("written", "named"), [("${NO_SUCH}/graph", "variable NO_SUCH"), ("~no-such/g", "~no-such")])
def test_what_cannot_be_expanded_is_refused_by_name(configure, written, named):
    configure(cortex={"dataDir": written})
    for read in (load, data_dir):
        with pytest.raises(ConfigurationError, match=rf"cortex\.dataDir: .*{named}"):
            read()


def test_a_store_that_is_there_under_the_unexpanded_name_still_opens_with_a_warning(home, monkeypatch):
    (store := Path.cwd() / "$HOME/graph").mkdir(parents=True)
    monkeypatch.setenv(VARIABLE, "$HOME/graph")
    loaded = load()
    assert loaded.settings.cortex.data_dir == data_dir() == store
    assert "$HOME is not expanded" in loaded.notes[0]


def test_a_dollar_inside_a_name_is_only_a_dollar(configure):
    configure(cortex={"dataDir": "/srv/US$HOME/5$"})
    assert data_dir() == Path("/srv/US$HOME/5$")


def test_in_mayross_file_a_variable_that_mayros_would_not_expand_is_refused(home):
    def write(path):
        block = {"config": {"cortex": {"dataDir": path}}}
        (home / ".mayros/mayros.json").write_text(json.dumps({"plugins": {"entries": {"memory-semantic": block}}}))

    write("${HOME}/graph")
    assert data_dir() == home / "graph"
    write("$HOME/graph")
    with pytest.raises(ConfigurationError, match=r"write \$\{HOME\}"):
        load()


@pytest.mark.parametrize(("written", "meant"), [("${HOME}/file", "file"), ("./file", ".mayros/file")])
def test_every_other_path_means_what_the_data_folder_would(home, configure, written, meant):
    (path := home / meant).write_text("a-token-of-some-length")
    remote = {"host": "::1", "certFile": written, "keyFile": written, "clients": [{"name": "a", "tokenFile": written}]}
    checks = [{"name": "a", "command": [written, written]}]
    configure(
        cortex={"binaryPath": written}, supervisor={"backup": {"folder": written}, "remote": remote, "checks": checks}
    )
    settings = load().settings
    ours = settings.supervisor
    paths = {settings.cortex.binary_path, ours.backup.folder, ours.remote.cert_file, ours.remote.key_file}
    assert paths == {ours.remote.clients[0].token_file} == {path}
    assert list(ours.checks[0].command) == [str(path), written]


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, file names are always UTF-8")
def test_a_path_that_the_locale_cannot_spell_is_refused_by_name(configure):
    configure(cortex={"dataDir": "/srv/données"})
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = subprocess.run([COMMAND, "status"], env=ascii_only, capture_output=True, text=True)
    assert done.returncode == 78 and "cortex.dataDir: cannot be a file's name in this locale" in done.stderr
