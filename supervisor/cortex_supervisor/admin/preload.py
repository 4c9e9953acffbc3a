"""An upgrade replaces or removes the installed files, so a daemon reads all that it will need of them at its start."""

import importlib

from cortex_supervisor.admin import dashboard
from cortex_supervisor.settings.models import Settings

_IMPORTED_ON_USE = ("cortex_supervisor.admin.metrics", "dotenv.parser", "json5")


def preload(settings: Settings) -> None:
    """Also at each reload, for what new settings need."""
    if any(each.url for each in settings.supervisor.checks) or any(each.url for each in settings.supervisor.notify):
        importlib.import_module("aiohttp")
    for module in _IMPORTED_ON_USE:
        importlib.import_module(module)
    dashboard.page()
    dashboard.memory_page()
