"""Every test that asks for `binary`, `api` or `bare` runs on both the stand-in and the real Cortex."""

import uuid

import pytest

from tests.standin import install
from tests.support.binaries import BareCortex, real_cortex


@pytest.fixture(scope="session", params=["standin", "real"])
def binary(request, tmp_path_factory):
    return real_cortex() if request.param == "real" else install(tmp_path_factory.mktemp("standin") / "aingle-cortex")


@pytest.fixture(scope="session")
def shared_server(binary, tmp_path_factory):
    with BareCortex(binary, tmp_path_factory.mktemp("shared")) as server:
        yield server


@pytest.fixture
def api(shared_server):
    """A client of a server that other tests also write to."""
    return shared_server.http


@pytest.fixture
def bare(binary, tmp_path):
    """A server of this test's own."""
    with BareCortex(binary, tmp_path) as server:
        yield server


@pytest.fixture(scope="session")
def judge(tmp_path_factory):
    """A client of the real Cortex alone."""
    with BareCortex(real_cortex(), tmp_path_factory.mktemp("judge"), args=["--memory"]) as server:
        yield server.http


@pytest.fixture
def name():
    return f"test:{uuid.uuid4().hex}"
