"""A lost data folder is noticed and its backups are spared. What only resembles a loss is not taken for one."""

import gzip
import shutil

import pytest

from tests.support import api, damage
from tests.support.archive import create_many, start
from tests.support.backup import Client, default_folder, document, succeed, wait_for_a_backup_of
from tests.support.outage import wait_for_verdict

pytestmark = pytest.mark.slow
OFTEN = {"backup": {"intervalMs": 100, "keep": 1}}


def filled(daemon):
    create_many(start(daemon).http, "old", 100)
    Client(daemon.http, "agent").remember("old")
    return daemon


def loss_seen_by(daemon):
    """After the daemon has looked, which it does for every command that needs the whole archive."""
    return daemon.control("POST", "archive/complete", {}).json["loss"]


def lose(daemon, *names):
    for name in names:
        for path in daemon.layout.data.glob(name):
            damage.delete(path)


def test_with_no_settings_there_is_a_backup_and_a_loss_names_it_and_nothing_replaces_it(make_daemon):
    daemon = filled(make_daemon(quick=False))
    backup = wait_for_a_backup_of(daemon, 101)
    assert backup.parent == default_folder(daemon)
    assert [each.stat().st_mode & 0o777 for each in (backup, backup.parent)] == [0o600, 0o700]
    succeed(daemon, "backup", nightly := daemon.home / "nightly.gz")
    assert "on the same disk as the data" in succeed(daemon, "status")
    good = nightly.read_bytes()
    daemon.stop()
    shutil.rmtree(daemon.layout.data)
    assert f"restore {backup}" in daemon.run("doctor").stdout
    assert "data_missing" in daemon.start().reasons()
    message = wait_for_verdict(daemon, "degraded", "data_missing")["data_missing"]
    assert f"restore {backup}" in message and "accept-loss" in message
    assert (daemon.run("backup", nightly).returncode, nightly.read_bytes()) == (1, good)
    succeed(daemon, "restore", backup, "--yes")
    wait_for_verdict(daemon, "healthy")
    assert len(api.stored_triples(daemon.http)) == 100


def test_a_loss_lasts_until_it_is_accepted_and_neither_rotation_nor_a_purge_takes_its_backup(make_daemon):
    daemon = filled(make_daemon(supervisor=OFTEN))
    backup = wait_for_a_backup_of(daemon, 101)
    daemon.stop()
    lose(daemon, "graph.sled", "supervisor/archive.sqlite*")
    create_many(start(daemon).http, "new", 200)
    wait_for_a_backup_of(daemon, 201)
    daemon.stop()
    assert loss_seen_by(start(daemon))
    assert document(daemon, "accept-loss") == {"accepted": True}
    wait_for_verdict(daemon, "healthy")
    assert "1 backup of lost" in succeed(daemon, "history", "purge", "--yes")
    daemon.stop()
    assert (loss_seen_by(start(daemon)), backup.exists()) == (None, True)


@pytest.mark.parametrize("other", ["an older copy", "another's"])
def test_a_swapped_folder_is_missing_until_it_is_put_back(make_daemon, other):
    daemon, data = (made := filled(make_daemon())), made.layout.data
    daemon.stop()
    if other == "an older copy":
        swap = shutil.copytree(data, daemon.home / "older")
        Client(start(daemon).http, "agent").create("later")
        daemon.stop()
    else:
        create_many(start(stranger := make_daemon()).http, "theirs", 300)
        stranger.stop()
        swap = stranger.layout.data
    ours = data.rename(daemon.home / "ours")
    swap.rename(data)
    assert "No scheduled backup" in loss_seen_by(start(daemon))
    daemon.stop()
    shutil.rmtree(data)
    ours.rename(data)
    assert loss_seen_by(start(daemon)) is None


def test_our_own_files_lost_or_the_folder_moved_is_no_loss(make_daemon):
    daemon = filled(make_daemon())
    for name in ("supervisor/journal.sqlite*", "supervisor/archive.sqlite*", "supervisor", "graph.sled"):
        daemon.stop()
        lose(daemon, name)
        assert "data_missing" not in daemon.start().reasons(), name
        assert loss_seen_by(daemon) is None, name
        daemon.wait_until_delivered()
    daemon.stop()
    daemon.configure(cortex={"dataDir": str(moved := daemon.layout.data.rename(daemon.home / "moved"))})
    assert document(daemon, "backup", "moved.gz")["triples"] == 100
    assert (moved.exists(), "accept-loss" in daemon.run("doctor").stdout) == (True, False)
    daemon.configure(cortex={"dataDir": str(daemon.layout.data)})
    assert loss_seen_by(start(daemon)) is None


def test_with_no_daemon_a_much_smaller_backup_replaces_a_full_one_only_by_force(make_daemon):
    full = filled(make_daemon())
    succeed(full, "backup", file := full.home / "nightly.gz")
    good, empty = file.read_bytes(), make_daemon()
    empty.layout.create()
    assert ("holds 101 items" in empty.run("backup", file).stderr, file.read_bytes()) == (True, good)
    assert document(empty, "backup", file, "--force")["triples"] == 0


def test_a_purge_replaces_the_default_backups_and_keeps_them_if_it_cannot(make_daemon):
    def holding():
        return [b"hunter2" in gzip.decompress(each.read_bytes()) for each in default_folder(daemon).glob("*.gz")]

    daemon = filled(make_daemon(supervisor={"backup": {"intervalMs": 100}}))
    secret = Client(daemon.http, "agent").create("hunter2")
    wait_for_a_backup_of(daemon, 102)
    Client(daemon.http, "agent").delete(secret)
    wait_for_a_backup_of(daemon, 101)
    before = holding()
    (in_the_way := daemon.layout.backup_series.with_name(".backup-series.json.draft")).mkdir()
    refused = daemon.run("history", "purge", "--yes")
    assert (refused.returncode, "were not replaced" in refused.stderr) == (1, True)
    assert sum(holding()) == sum(before) > 0
    in_the_way.rmdir()
    daemon.stop()
    succeed(daemon, "history", "purge", "--yes")
    assert holding() == [False]
