"""What the tests of updates share."""

from tests.support import api
from tests.support.recovery import create, remember


def update(daemon, candidate):
    return daemon.control("POST", "update", {"candidate": str(candidate)})


def version(daemon):
    return daemon.wait_until_delivered()["cortex"]["version"]


def backups(daemon):
    return list(daemon.layout.rollback_copies.glob("*"))


def seed(daemon):
    """Goes round the proxy, so that the journal cannot make up for an update that loses it."""
    create(daemon.upstream, "seed")
    remember(daemon.upstream, "seed")


def write(daemon, name):
    create(daemon.http, name)
    remember(daemon.http, name)


def assert_holds(daemon, *names):
    assert api.stored_triples(daemon.http) == sorted(names)
    assert api.stored_memories(daemon.http) == sorted(names)
