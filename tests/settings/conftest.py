import os

import pytest


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("CORTEX_SUPERVISOR_", "MAYROS_")):
            monkeypatch.delenv(name)
    for folder in ("home/.mayros", "cwd"):
        (tmp_path / folder).mkdir(parents=True)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path / "cwd")
    return tmp_path / "home"
