"""Moving between real versions of Cortex. `-s` shows the figures."""

import json
import shlex
import shutil
import stat
import tempfile
from pathlib import Path

import pytest

from tests.support.binaries import real_cortex
from tests.support.load import Load
from tests.support.recovery import Ledger, accepted


def launcher(folder, version):
    """The old versions are debug builds of hundreds of megabytes, and an update copies what it is given."""
    path = folder / f"cortex-{version}"
    path.write_text(f'#!/bin/sh\nRUST_BACKTRACE=0 exec {shlex.quote(str(real_cortex(version)))} "$@"\n')
    path.chmod(0o755)
    return path


@pytest.mark.slow
def test_an_update_from_0_4_1_under_load_fails_no_request_and_keeps_everything(make_daemon, tmp_path):
    daemon = make_daemon(launcher(tmp_path, "0.4.1"), quick=False).start()
    with Load(daemon.http) as load:
        load.wait_for_more()
        result = daemon.run("update", real_cortex(), "--json")
        load.wait_for_more()
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout).items() >= {"from": "0.4.1", "to": "0.9.1"}.items()
    assert daemon.wait_until_delivered()["cortex"]["version"] == "0.9.1"
    load.check(daemon.upstream)
    # Cortex loaded the old memories itself: the journal did not have to make up for their loss.
    daemon.wait_for(lambda status: status["outage"] is None, "the record of the update")
    assert not [message for message in daemon.incidents("recovery") if "resent" in message]


@pytest.mark.slow
def test_an_update_to_0_6_3_under_load_is_rolled_back_and_fails_no_request(make_daemon, tmp_path):
    daemon = make_daemon(real_cortex(), quick=False).start()
    with Load(daemon.http) as load:
        load.wait_for_more()
        result = daemon.run("update", launcher(tmp_path, "0.6.3"))
        load.wait_for_more()
    assert result.returncode == 1
    assert "rolled back" in result.stderr and "panicked" in result.stderr
    assert daemon.wait_until_delivered()["cortex"]["version"] == "0.9.1"
    assert daemon.binary.read_bytes() == real_cortex().read_bytes()
    load.check(daemon.upstream)


def test_a_running_native_binary_is_replaced_from_another_file_system_and_keeps_its_mode(make_daemon, tmp_path):
    elsewhere = Path("/dev/shm")
    if not elsewhere.is_dir() or elsewhere.stat().st_dev == tmp_path.stat().st_dev:
        pytest.skip("there is no second file system")
    daemon = make_daemon(False)
    daemon.binary.parent.mkdir()
    shutil.copy(real_cortex(), daemon.binary).chmod(0o750)
    daemon.start()
    ledger = Ledger(daemon.http)
    ledger.write("before")
    with tempfile.TemporaryDirectory(dir=elsewhere) as folder:
        candidate = shutil.copy(real_cortex(), Path(folder, "candidate"))
        with candidate.open("ab") as file:
            file.write(b"a later build")
        accepted(daemon.control("POST", "update", {"candidate": str(candidate)}))
    assert daemon.binary.read_bytes().endswith(b"a later build")
    assert stat.S_IMODE(daemon.binary.stat().st_mode) == 0o750
    ledger.check()
