import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.daemon import Daemon


class SharedDaemon(Daemon):
    def tune(self, resilience=None, **supervisor):
        """Changes settings until the end of the test."""
        self.configure(cortex={"resilience": resilience or {}}, supervisor=supervisor)
        assert self.control("POST", "reload").status == 200

    def restart(self):
        """Gives a child that has received nothing, behind closed breakers."""
        assert self.control("POST", "restart").status == 200


@pytest.fixture(scope="session")
def shared_daemon(tmp_path_factory):
    daemon = SharedDaemon(
        tmp_path_factory.mktemp("proxy"),
        cortex={"resilience": {"circuitThreshold": 1000, "timeoutMs": 30_000}},
        supervisor={"restart": {"maxAttempts": 1000, "backoffMs": 0}, "stop": {"drainMs": 100, "killMs": 500}},
    )
    try:
        yield daemon.start()
    finally:
        daemon.close()


@pytest.fixture
def daemon(shared_daemon):
    """A daemon on the stand-in that other tests use too. Its breakers stay closed unless it is tuned."""
    settings, logged = shared_daemon.settings, len(shared_daemon.log)
    yield shared_daemon
    shared_daemon.settings = settings
    shared_daemon.tune()
    shared_daemon.wait_for_state("running")
    shared_daemon.fault()
    assert "Traceback" not in shared_daemon.log[logged:], shared_daemon.log[logged:]


@pytest.fixture
def name():
    return uuid.uuid4().hex


@pytest.fixture
def clients():
    with ThreadPoolExecutor(50) as pool:
        yield pool
