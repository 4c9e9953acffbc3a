import itertools

import hypothesis
import pytest

from tests.support.daemon import Daemon

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture
def make_daemon(tmp_path):
    """Makes installations (see `Daemon`), and ends whatever they started."""
    made = []
    numbers = itertools.count()

    def make(*arguments, **options):
        made.append(Daemon(tmp_path / f"home{next(numbers)}", *arguments, **options))
        return made[-1]

    yield make
    for daemon in made:
        daemon.close()
    for daemon in made:
        assert "Traceback" not in daemon.log, daemon.log[-6000:]
