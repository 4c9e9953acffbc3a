import itertools

import pytest

from tests import standin


@pytest.fixture
def candidate(tmp_path):
    """Makes stand-ins to update to. Keywords are the stand-in's variables, without their prefix."""
    numbers = itertools.count()

    def make(version="1.0.0", **variables):
        env = {f"STANDIN_{name.upper()}": value for name, value in variables.items()}
        return standin.install(tmp_path / f"candidate{next(numbers)}", version=version, env=env)

    return make
