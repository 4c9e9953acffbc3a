"""An upgrade replaces or removes the installed files, so a daemon reads all that it will need of them at its start."""

import importlib

from cortex_supervisor.admin import dashboard

_IMPORTED_ON_USE = ("cortex_supervisor.admin.metrics", "dotenv.parser", "json5")


def preload() -> None:
    for module in _IMPORTED_ON_USE:
        importlib.import_module(module)
    dashboard.page()
    dashboard.memory_page()
