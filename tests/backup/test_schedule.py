import pytest

from cortex_supervisor.backup import schedule, series
from cortex_supervisor.policy import timetable
from tests.support.archive import create_many, start
from tests.support.backup import Client, changes, default_folder, document, succeed, wait_for_a_backup_of
from tests.support.disk import Disk
from tests.support.net import wait_until
from tests.support.outage import wait_for_verdict


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "backups"


def every(milliseconds, folder, **more):
    return {"backup": {"folder": str(folder), "intervalMs": milliseconds, **more}}


@pytest.fixture
def hurried(monkeypatch):
    monkeypatch.setattr(schedule, "LOOK_SECONDS", 0.02)
    monkeypatch.setattr(timetable, "SETTLE_SECONDS", 0.3)


@pytest.mark.slow
def test_they_are_made_and_rotated_and_their_age_is_shown(make_daemon, folder):
    folder.mkdir()
    (foreign := folder / "cortex-20200101T000000.000000Z-00000000.sqlite.gz").touch()
    daemon = make_daemon(supervisor=every(200, folder, keep=2)).start()
    for name in "abcd":
        Client(daemon.http, "agent").create(name)
        wait_for_a_backup_of(daemon, "abcd".index(name) + 1)
    assert "the last was" in succeed(daemon, "status")
    assert "The last was made" in daemon.run("doctor").stdout
    daemon.stop()
    first, _, newest = sorted(folder.iterdir())
    assert first == foreign
    assert changes(document(make_daemon(), "restore", newest, "--dry-run")) == ((4, 0, 0), (0, 0, 0))


@pytest.mark.slow
def test_none_is_made_of_nothing_or_while_nothing_changes_even_after_a_restart(make_daemon, folder):
    daemon = start(make_daemon(supervisor=every(20, folder)))
    daemon.stop()
    assert not folder.exists()
    Client(start(daemon).http, "agent").create("one")
    only = wait_for_a_backup_of(daemon, 1)
    daemon.stop()
    assert start(daemon).wait_for(lambda status: status["backup"]["lastAt"])["status"] == "healthy"
    daemon.stop()
    assert list(folder.iterdir()) == [only]


def test_emptiness_does_not_push_out_the_last_full_one(make_daemon, folder):
    daemon = start(make_daemon(supervisor=every(50, folder, keep=1)))
    client = Client(daemon.http, "agent")
    ids = create_many(daemon.http, "full", 3)
    full = wait_for_a_backup_of(daemon, 3)
    daemon.stop()
    daemon.configure(supervisor={"backup": {"folder": None}})
    start(daemon)
    for each in ids.values():
        client.delete(each)
    daemon.configure(supervisor=every(50, folder, keep=1))
    daemon.control("POST", "reload")
    wait_for_a_backup_of(daemon, 0)
    client.create("one")
    newest = wait_for_a_backup_of(daemon, 1)
    wait_until(lambda: sorted(folder.iterdir()) == [full, newest], what="the empty one to go")


def test_a_failure_is_degraded_until_one_succeeds(make_daemon, folder):
    folder.write_text("in the way")
    daemon = make_daemon(supervisor=every(100, folder)).start()
    Client(daemon.http, "agent").create("one")
    assert str(folder) in wait_for_verdict(daemon, "degraded", "backup_failing")["backup_failing"]
    folder.unlink()
    wait_for_verdict(daemon, "healthy")
    assert list(folder.glob("*.gz"))
    assert len(daemon.incidents("backup")) == 2


def test_a_folder_that_has_gone_is_reported_and_not_made_anew(make_daemon, folder):
    daemon = make_daemon(supervisor=every(100, folder)).start()
    Client(daemon.http, "agent").create("one")
    wait_for_a_backup_of(daemon, 1)
    daemon.stop()
    away = folder.rename(folder.with_name("away"))
    Client(daemon.start().http, "agent").create("two")
    assert "has gone" in wait_for_verdict(daemon, "degraded", "backup_failing")["backup_failing"]
    assert not folder.exists()
    away.rename(folder)
    wait_for_a_backup_of(daemon, 2)
    wait_for_verdict(daemon, "healthy")


def test_an_unplugged_drive_is_reported_and_its_mount_point_stays_empty(make_daemon, folder):
    with Disk(folder, 16):
        daemon = make_daemon(supervisor=every(100, folder)).start()
        Client(daemon.http, "agent").create("one")
        wait_for_a_backup_of(daemon, 1)
        assert not daemon.wait_for(lambda status: status["backup"]["lastAt"])["backup"]["sharesDisk"]
    Client(daemon.http, "agent").create("two")
    assert "the drive" in wait_for_verdict(daemon, "degraded", "backup_failing")["backup_failing"]
    assert not list(folder.iterdir())


def test_one_is_made_early_when_the_contents_have_outgrown_the_last(hurried, start_here):
    daemon = start_here()
    Client(daemon.http, "agent").create("one")
    wait_for_a_backup_of(daemon, 1)
    create_many(daemon.http, "more", 5)
    assert wait_for_a_backup_of(daemon, 6).parent == default_folder(daemon)


def test_one_that_cannot_be_made_in_time_is_overdue(start_here, folder, monkeypatch):
    monkeypatch.setattr(timetable, "SHORTEST_GRACE", 0)
    daemon = start_here(False, supervisor=every(100, folder))  # With no Cortex, the archive cannot be filled.
    wait_for_verdict(daemon, "degraded", "backup_overdue", "cortex_absent")
    assert not folder.exists()


def test_one_that_fell_due_during_a_sleep_is_made_on_waking(hurried, start_here, folder, monkeypatch):
    class Time:
        slept = 0
        monotonic = schedule.time.monotonic

        def time(self, real=schedule.time.time):
            return real() + self.slept

    monkeypatch.setattr(schedule, "time", clocks := Time())
    monkeypatch.setattr(series, "time", clocks)
    daemon = start_here(supervisor=every(3_600_000, folder))
    Client(daemon.http, "agent").create("one")
    wait_for_a_backup_of(daemon, 1)
    Client(daemon.http, "agent").create("two")
    clocks.slept = 8 * 3600
    wait_until(lambda: len(list(folder.glob("*.gz"))) > 1, what="a second backup")
