"""No acknowledged write is lost when the real Cortex is killed. `-s` shows the figures."""

import pytest

from tests.support import api
from tests.support.binaries import BareCortex, real_cortex
from tests.support.load import Load
from tests.support.recovery import (
    TIRELESS,
    Ledger,
    accepted,
    kill_both,
    kill_cortex,
    kill_daemon,
    remember,
    restart,
)


def test_four_clients_notice_nothing_of_three_kills(make_daemon):
    daemon = make_daemon(real_cortex(), quick=False).start()
    with Load(daemon.http) as load:
        for _ in range(3):
            load.wait_for_more()
            daemon.signal_child()
        load.wait_for_more()
    assert daemon.wait_until_delivered()["cortex"]["restarts"] == 3
    load.check(daemon.upstream)


@pytest.mark.slow
def test_every_kind_of_write_and_delete_outlives_every_kind_of_kill(make_daemon):
    daemon = make_daemon(real_cortex(), supervisor=TIRELESS).start()
    ledger = Ledger(daemon.http)
    for number, fault in enumerate([kill_cortex, kill_daemon, kill_cortex, kill_both]):
        ledger.write(f"round{number}")
        fault(daemon)
        ledger.check()


def test_unusual_writes_come_back_once(make_daemon):
    """One that Cortex did not list would be resent at every start. It drops such triples if its embedder changes."""
    daemon = make_daemon(real_cortex(), supervisor=TIRELESS).start()
    http = daemon.http
    extras = [{"importance": 0}, {"importance": -1}, {"importance": 3e38}, {"embedding": []}, {"tags": [" É ", ""]}]
    for extra in extras:
        accepted(http.post(api.REMEMBER, api.memory("twin") | extra))
    source = accepted(http.post(api.TRIPLES, api.triple("source") | {"predicate": "aingle:source_hash"}))["id"]
    daemon.wait_for(lambda status: not status["journal"]["unsaved"], "a flush")
    for fault in (kill_cortex, restart):
        fault(daemon)
        assert api.stored_memories(http) == ["twin"] * len(extras)
        assert http.get(f"{api.TRIPLES}/{source}").status == 200


def test_a_snapshot_cut_in_half_while_the_daemon_is_stopped_loses_no_memory(make_daemon):
    daemon = make_daemon(real_cortex(), quick=False)
    old, new = ([f"{age} {number}" for number in range(50)] for age in ("old", "new"))
    with BareCortex(real_cortex(), daemon.layout.data) as cortex:
        for name in old:
            remember(cortex.http, name)
        cortex.terminate()
    daemon.start()
    for name in new:
        remember(daemon.http, name)
    daemon.stop()

    whole = daemon.layout.snapshot.read_bytes()
    daemon.layout.snapshot.write_bytes(half := whole[: len(whole) // 2])
    daemon.start()
    assert api.stored_memories(daemon.http) == sorted(old + new)
    assert "cut short" in daemon.incidents("snapshot")[0]
    assert [path.read_bytes() for path in daemon.layout.set_aside.glob("*/ineru.snapshot")] == [half]
