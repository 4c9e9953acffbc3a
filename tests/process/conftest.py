import subprocess

import pytest


@pytest.fixture
def bystander():
    """A live process that has nothing to do with Cortex."""
    with subprocess.Popen(["sleep", "600"]) as process:
        yield process
        process.kill()


@pytest.fixture
def wrapper(tmp_path):
    """Writes a launcher that runs a program as its own child, where a careful one would use `exec`."""

    def write(program):
        path = tmp_path / "wrapper"
        path.write_text(f'#!/bin/sh\n"{program}" "$@"\nexit $?\n')
        path.chmod(0o755)
        return path

    return write
