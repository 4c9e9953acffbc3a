import os

import pytest

from cortex_supervisor import doctor


class Patient:
    """A sound installation on free ports, examined in this process."""

    def __init__(self, daemon):
        self.daemon = daemon
        self.layout = daemon.layout
        self.set_binary("echo aingle-cortex 0.9.1")

    def set_binary(self, script):
        self.daemon.binary.parent.mkdir(exist_ok=True)
        self.daemon.binary.write_text(f"#!/bin/sh\n{script}\n")
        self.daemon.binary.chmod(0o755)

    def examine(self):
        """What is not in order, by code."""
        findings = [each for found in doctor.examine(self.daemon.config).values() for each in found]
        assert all(each.mend for each in findings if each.level != "ok")
        return {each.code: each for each in findings if each.level != "ok"}

    def has_only(self, level, code):
        """Also checks that looking changed nothing. Returns the finding's message and its mend."""
        before = self.files()
        found = self.examine()
        assert self.files() == before
        assert {name: each.level for name, each in found.items()} == {code: level}
        return f"{found[code].message} {found[code].mend}"

    def files(self):
        home = self.daemon.home
        # A daemon that runs keeps these up to date by itself.
        paths = {home, *home.rglob("*")} - {self.layout.last_run, self.layout.traffic}
        return {path: (path.lstat().st_mtime_ns, path.lstat().st_mode) for path in paths}


@pytest.fixture
def patient(make_daemon, monkeypatch):
    # So that a small disk gives no warning.
    daemon = make_daemon(False, supervisor={"journal": {"maxBytes": 2**20}})
    for name in os.environ.keys() - daemon.env.keys():
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(daemon.home))
    monkeypatch.chdir(daemon.home)
    monkeypatch.setattr("cortex_supervisor.doctor.network.usable_lanes", lambda wanted: wanted or 4096)
    return Patient(daemon)
