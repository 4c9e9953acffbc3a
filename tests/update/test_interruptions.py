"""The daemon gets SIGKILL in the middle of an update."""

import signal
from pathlib import Path

import pytest

from tests.support.binaries import BareCortex
from tests.support.net import wait_until
from tests.update.helpers import assert_holds, seed, update, version, write

WATCHED = {"PYTHONPATH": str(Path(__file__).with_name("tripwire"))}

BEFORE_THE_VERDICT = "os.remove */update.json"


def interrupt(daemon, candidate, step):
    tripwire = daemon.home / "tripwire"
    tripwire.write_text(step)
    with pytest.raises(ConnectionError):
        update(daemon, candidate)
    assert daemon.process.wait(timeout=30) == -signal.SIGKILL
    tripwire.unlink()


@pytest.mark.slow
def test_the_next_start_undoes_or_finishes_an_update_killed_at_any_step(make_daemon, candidate):
    daemon = make_daemon().start(env=WATCHED)
    seed(daemon)
    good, bad = candidate(), candidate(forget="triples")
    old = daemon.binary.read_bytes()
    names = ["seed"]
    for name, new, step, ends_on in [
        ("half backed up", good, "shutil.copyfile * */partial/ineru.snapshot", "0.9.1"),
        ("backed up", good, "os.rename * */bin/aingle-cortex", "0.9.1"),
        ("candidate running", good, BEFORE_THE_VERDICT, "0.9.1"),
        ("half discarded", bad, "os.rename * */discarded/ineru.snapshot", "0.9.1"),
        ("half restored", bad, "shutil.copyfile */before-update.*/data/graph.sled/db *", "0.9.1"),
        ("verified", good, "os.rename * */proven-binary", "1.0.0"),
    ]:
        names.append(name)
        write(daemon, name)
        interrupt(daemon, new, step)
        assert version(daemon.start(env=WATCHED)) == ends_on, name
        assert daemon.binary.read_bytes() == (old if ends_on == "0.9.1" else good.read_bytes()), name
        assert not daemon.layout.update_plan.exists(), name
        assert list(daemon.binary.parent.iterdir()) == [daemon.binary], name
        assert_holds(daemon, *names)
    assert len(daemon.children()) == 1


@pytest.mark.slow
def test_an_interrupted_update_is_not_undone_over_what_another_cortex_has_stored_since(make_daemon, candidate):
    daemon = make_daemon().start(env=WATCHED)
    seed(daemon)
    interrupt(daemon, candidate(), BEFORE_THE_VERDICT)
    wait_until(lambda: not daemon.children(), what="the candidate to end")

    with BareCortex(daemon.binary, daemon.layout.data, port=daemon.upstream_port) as other:
        assert not daemon.start().status()["cortex"]["owned"]
        write(daemon, "since")
        other.terminate()
    daemon.wait_for(lambda status: status["cortex"]["owned"] and status["cortex"]["state"] == "running")
    assert_holds(daemon, "seed", "since")
