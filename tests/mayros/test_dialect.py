"""Mayros's plugins on the real Cortex, in good times and bad. `-s` shows the figures."""

import os
import signal
import time
from collections import Counter
from contextlib import suppress

import pytest

from tests.support import api
from tests.support.binaries import real_cortex
from tests.support.net import wait_until
from tests.support.outage import frozen

pytestmark = pytest.mark.slow

CRASH_LOOP_SECONDS, HANG_SECONDS = 60, 40


@pytest.mark.timeout(400)
def test_mayros_notices_no_kill_crash_loop_hang_or_update(make_daemon, make_mayros, tmp_path):
    # Left to the defaults, the supervisor would end both the crash loop and the hang sooner.
    lasting = {"restart": {"maxAttempts": 1000, "backoffMs": 1}, "health": {"failures": 100}}
    daemon = make_daemon(real_cortex(), supervisor=lasting, quick=False)
    mayros = make_mayros(daemon)
    daemon.start().wait_for(lambda status: status["archive"]["state"] == "ready")
    mayros.do("converse")

    def let_it_talk(seconds=0, meanwhile=lambda: None):
        turns, end = mayros.do("turns") + 3, time.monotonic() + seconds
        wait_until(lambda: meanwhile() or (time.monotonic() > end and mayros.do("turns") > turns), timeout=seconds + 60)

    def kill_once_it_has_served():
        cortex = daemon.status()["cortex"]
        if cortex["state"] == "running" and cortex["uptimeSeconds"] > 1.5:
            with suppress(ProcessLookupError):
                os.kill(cortex["pid"], signal.SIGKILL)

    let_it_talk()
    daemon.signal_child()
    let_it_talk()
    let_it_talk(CRASH_LOOP_SECONDS, kill_once_it_has_served)
    crashes = daemon.wait_for(lambda status: status["cortex"]["state"] == "running", timeout=60)["cortex"]["restarts"]
    let_it_talk()
    with frozen(daemon):
        let_it_talk(HANG_SECONDS)
    let_it_talk()
    candidate = tmp_path / "another-build"
    candidate.write_bytes(real_cortex().read_bytes() + b"\0")
    candidate.chmod(0o755)
    updated = daemon.run("update", candidate)
    assert updated.returncode == 0, updated.stderr
    let_it_talk()
    result, tally = mayros.do("end"), mayros.do("tally")
    daemon.wait_until_delivered()

    print(f"\n{result['turns']} turns, {len(result['stored'])} stores, {crashes} crashes; {tally}")
    assert (result["problems"], tally["failedAttempts"]) == ([], 0)
    assert crashes > 10 and {"archive", "queued"} <= tally["answers"].keys() and "empty" not in tally["answers"]
    held = daemon.upstream.get(f"{api.TRIPLES}?limit=100000").json["triples"]
    assert sorted(each["object"] for each in held if each["predicate"] == "<mayros:memory:text>") == result["stored"]
    assert api.stored_memories(daemon.upstream) == result["stored"]
    ids = [f"{turn:05}" for turn in range(result["turns"])]
    expected = {f"<mayros:memory:{each}>": 6 for each in ids} | {f"<mayros:event:{each}>": 5 for each in ids}
    assert Counter(each["subject"] for each in held) == expected | {"<mayros:rule:global:1>": 4}
