"""Losing the whole machine, with a replica that real Litestream keeps on S3."""

import itertools
import re
import shutil
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPException

import pytest

from tests.support import api
from tests.support.archive import create_many, kill_both_for_good, query, start
from tests.support.backup import Client, contents, succeed
from tests.support.binaries import real_cortex
from tests.support.net import wait_until
from tests.support.recovery import NEVER_FLUSHED
from tests.support.replica import CONFIG, Litestream, program, s3

SYNC_SECONDS = int(re.search(r"sync-interval: (\d+)s", CONFIG.read_text())[1])
UPLOAD_SECONDS = 2
"""The most that a write may take to reach Litestream and be uploaded, on a busy machine."""
WRITING_SECONDS = 8


def write_until_killed(http, acknowledged, killed):
    with suppress(OSError, HTTPException):
        for number in itertools.count():
            if http.post(api.TRIPLES, api.triple(f"late-{number}")).status < 300:
                acknowledged[f"late-{number}"] = time.monotonic()
            if killed.wait(0.005):
                return


@pytest.mark.slow
def test_an_empty_home_is_restored_from_the_replica(make_daemon, tmp_path):
    lost = start(make_daemon(real_cortex()))
    copy, acknowledged, killed = tmp_path / "copy.sqlite", {}, threading.Event()
    with s3(tmp_path / "s3") as variables, ThreadPoolExecutor(1) as pool:
        litestream = Litestream(lost, variables)
        with litestream.replicating() as replicating:
            wait_until(lambda: not litestream.restore(copy).returncode, timeout=60, what="a first replica")
            client = Client(lost.http, "agent")
            client.store_oddities()
            for round_number in range(10):  # Enough to make SQLite checkpoint several times.
                early = create_many(lost.http, f"early-{round_number}", 1000)
            client.delete(early.popitem()[1])
            expected = contents(lost.http)
            writing, began = pool.submit(write_until_killed, lost.http, acknowledged, killed), time.monotonic()
            try:
                wait_until(lambda: max([began, *acknowledged.values()]) > began + WRITING_SECONDS, timeout=60)
                assert lost.status()["status"] == "healthy"
                killed_at = time.monotonic()
                replicating.kill()
                kill_both_for_good(lost)
            finally:
                killed.set()
            writing.result()
        assert "level=ERROR" not in litestream.log.read_text()
        shutil.rmtree(lost.layout.data)

        new, began = make_daemon(real_cortex()), time.monotonic()
        result = litestream.restore(copy)
        assert result.returncode == 0, result.stderr
    succeed(new, "restore", copy, "--yes")
    took = time.monotonic() - began

    found = contents(start(new).http)
    found["triples"] = [each for each in found["triples"] if "test:late-" not in each]
    assert found == expected
    held = set(api.stored_triples(new.http))
    missing = [name for name in acknowledged if name not in held]
    assert missing == list(acknowledged)[len(acknowledged) - len(missing) :]
    lag = max([0, *(killed_at - acknowledged[name] for name in missing)])
    print(f"\n{len(held):,} triples restored in {took:.1f} s; the oldest write that was lost was {lag:.2f} s old")
    assert lag < SYNC_SECONDS + UPLOAD_SECONDS


def test_a_replicated_archive_does_not_wait_for_cortex_to_save(make_daemon):
    daemon = start(make_daemon(supervisor=NEVER_FLUSHED))
    (daemon.layout.ours / ".archive.sqlite-litestream").mkdir()
    triple = Client(daemon.http, "agent").create("one")
    wait_until(lambda: query(daemon.layout.archive, "SELECT id FROM entries") == [(triple,)])


def test_systemd_accepts_the_unit(tmp_path):
    unit = tmp_path / "litestream.service"
    text = CONFIG.with_name(unit.name).read_text()
    unit.write_text(text.replace("ExecStart=litestream", f"ExecStart={program('litestream')}"))
    result = subprocess.run([program("systemd-analyze"), "verify", unit], capture_output=True, text=True)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")
