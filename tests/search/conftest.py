import pytest

from tests.support.archive import start


@pytest.fixture
def daemon(make_daemon):
    return start(make_daemon())
