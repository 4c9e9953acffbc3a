"""Fixtures that these tests share with the settings' tests."""

from tests.settings.conftest import home

__all__ = ["home"]
