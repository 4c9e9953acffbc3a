import pytest

from tests.policy.clock import FakeClock


@pytest.fixture
def clock():
    return FakeClock()
