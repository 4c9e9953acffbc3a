"""Flags, and the ways in which a start fails."""

import subprocess

from tests.support.binaries import BareCortex


def failure(server):
    try:
        return server.spawn().process.wait(20), server.output
    finally:
        server.kill()


def test_version_is_the_first_line_wherever_the_flag_stands(binary):
    result = subprocess.run([binary, "--unknown", "--version"], capture_output=True, check=True, timeout=20)
    assert result.stdout.splitlines()[0] == b"AIngle Cortex v0.9.1"


def test_a_host_name_is_refused(binary, tmp_path):
    code, output = failure(BareCortex(binary, tmp_path, args=["--host", "localhost"]))
    assert code == 1
    assert "Invalid address" in output


def test_a_taken_port_is_refused_and_unknown_flags_are_ignored(binary, shared_server, tmp_path):
    code, output = failure(BareCortex(binary, tmp_path, port=shared_server.port, args=["--unknown", "--port=1"]))
    assert code == 1
    assert "AddrInUse" in output


def test_a_database_in_use_is_refused(binary, shared_server):
    code, output = failure(BareCortex(binary, shared_server.data_dir))
    assert code == 1
    assert "could not acquire lock" in output
