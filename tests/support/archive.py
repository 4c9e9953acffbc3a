"""What the tests of the archive share."""

import contextlib
import sqlite3

import psutil

from tests.support import api, damage
from tests.support.recovery import accepted

WELL_FORMED = {"type": "Knowledge"} | {part: [0] * 32 for part in ("commitment", "challenge", "response")}
"""Data for a proof. Cortex shows it of no other kind, so only such a proof can be restored from a listing."""


def start(daemon):
    """Returns once the archive is filled, and Cortex has been given all that it lacked."""
    daemon.start().wait_until_delivered()
    wait_until_archived(daemon)
    return daemon


def wait_until_archived(daemon):
    """Until Cortex has flushed every triple, and the archive alone stands behind every write."""
    daemon.wait_for(lambda status: status["archive"]["state"] == "ready", "a filled archive")
    daemon.wait_for(lambda _: not query(daemon.layout.journal, "SELECT seq FROM writes"), "an empty journal")


def query(path, sql):
    with contextlib.closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as database:
        return database.execute(sql).fetchall()


def create_many(http, tag, count=500):
    """In one batch. Returns the ids by name."""
    body = {"triples": [api.triple(f"{tag}-{number}") for number in range(count)]}
    return {each["object"]: each["id"] for each in accepted(http.post(f"{api.TRIPLES}/batch", body))["inserted"]}


def archived(daemon):
    return tuple(daemon.status()["archive"][store] for store in ("triples", "memories", "proofs"))


def freeze_both(daemon):
    damage.freeze([psutil.Process(daemon.process.pid)])
    damage.freeze(daemon.children())


def kill_both_for_good(daemon):
    freeze_both(daemon)
    damage.kill(daemon.children())
    daemon.kill()


def lose_everything(daemon):
    """Leaves only the journal and the archive."""
    daemon.stop()
    for store in (daemon.layout.database, daemon.layout.proofs, daemon.layout.snapshot):
        damage.delete(store)
    for copy in daemon.layout.ours.glob("snapshot-*.zip"):
        copy.unlink()


def files_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
