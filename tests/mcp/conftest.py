from contextlib import ExitStack

import pytest

from benchmarks.mcp_client import McpClient
from tests.support.archive import start
from tests.support.daemon import COMMAND, Daemon
from tests.support.mcp import NODE, from_npm


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """A daemon for tests that leave it alone. Each uses a graph of its own."""
    daemon = Daemon(tmp_path_factory.mktemp("shared"))
    try:
        yield start(daemon)
    finally:
        daemon.close()
    assert "Traceback" not in daemon.log, daemon.log[-6000:]


@pytest.fixture
def clients():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def connect(clients):
    def connect(daemon, *options, name="agent"):
        where = [] if "--url" in options else ["--config", daemon.config]
        return clients.enter_context(McpClient([COMMAND, "mcp", *where, *options], daemon.env, name))

    return connect


@pytest.fixture
def reference(clients):
    """Starts the reference server on a file."""
    command = [NODE, from_npm("mcp-server-memory")]
    return lambda file: clients.enter_context(McpClient(command, {"MEMORY_FILE_PATH": str(file)}))
