from contextlib import closing

import pytest

from tests.search.shelf import Shelf
from tests.support.archive import start


@pytest.fixture
def daemon(make_daemon):
    return start(make_daemon())


@pytest.fixture
def shelf(tmp_path):
    with closing(Shelf(tmp_path / "search.sqlite")) as shelf:
        yield shelf
