import shutil

import pytest

from cortex_supervisor.backup import schedule
from cortex_supervisor.policy import timetable
from tests.support.backup import Client, changes, document, succeed
from tests.support.net import wait_until
from tests.support.outage import wait_for_verdict


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "backups"


def every(milliseconds, folder, **more):
    return {"backup": {"folder": str(folder), "intervalMs": milliseconds, **more}}


def wait_for_backups(daemon, count=1):
    times = set()
    daemon.wait_for(lambda status: times.add(status["backup"]["lastAt"]) or len(times - {None}) >= count, "backups")
    return max(times - {None})


@pytest.mark.slow
def test_they_are_made_and_rotated_and_their_age_is_shown(make_daemon, folder):
    folder.mkdir()
    (foreign := folder / "cortex-20200101T000000.000000Z-00000000.sqlite.gz").touch()
    daemon = make_daemon(supervisor=every(200, folder, keep=2)).start()
    Client(daemon.http, "agent").create("one")
    wait_for_backups(daemon, 4)
    assert "the last was" in succeed(daemon, "status")
    assert "The last was made" in daemon.run("doctor").stdout
    daemon.stop()
    first, _, newest = sorted(folder.iterdir())
    assert first == foreign
    assert changes(document(make_daemon(), "restore", newest, "--dry-run")) == ((1, 0, 0), (0, 0, 0))


@pytest.mark.slow
def test_a_restart_keeps_to_the_timetable_and_an_emptied_data_folder_rotates_nothing_away(make_daemon, folder):
    daemon = make_daemon(supervisor=every(3_600_000, folder, keep=1))
    made_at = wait_for_backups(daemon.start())
    daemon.stop()
    assert wait_for_backups(daemon.start()) == made_at
    daemon.stop()
    [last_copy] = folder.iterdir()
    shutil.rmtree(daemon.layout.data)
    assert wait_for_backups(daemon.start()) > made_at
    assert last_copy.exists()


def test_a_failure_is_degraded_until_one_succeeds(make_daemon, folder):
    folder.write_text("in the way")
    daemon = make_daemon(supervisor=every(100, folder)).start()
    assert str(folder) in wait_for_verdict(daemon, "degraded", "backup_failing")["backup_failing"]
    folder.unlink()
    wait_for_verdict(daemon, "healthy")
    assert list(folder.glob("*.gz"))
    assert len(daemon.incidents("backup")) == 2


def test_one_that_cannot_be_made_in_time_is_overdue(start_here, folder, monkeypatch):
    monkeypatch.setattr(timetable, "SHORTEST_GRACE", 0)
    daemon = start_here(False, supervisor=every(100, folder))  # With no Cortex, the archive cannot be filled.
    wait_for_verdict(daemon, "degraded", "backup_overdue", "cortex_absent")
    assert not folder.exists()


def test_one_that_fell_due_during_a_sleep_is_made_on_waking(start_here, folder, monkeypatch):
    class Time:
        slept = 0
        monotonic = schedule.time.monotonic

        def time(self, real=schedule.time.time):
            return real() + self.slept

    monkeypatch.setattr(schedule, "time", clocks := Time())
    monkeypatch.setattr(schedule, "LOOK_SECONDS", 0.01)
    daemon = start_here(supervisor=every(3_600_000, folder))
    wait_for_backups(daemon)
    clocks.slept = 8 * 3600
    wait_until(lambda: len(list(folder.glob("*.gz"))) > 1, what="a second backup")
