"""Keeps a Cortex server alive, and its clients working and their writes safe when it is not."""

import importlib
from typing import TYPE_CHECKING

__version__ = "0.3.0"
__all__ = ["NotRunning", "Status", "Stopped", "SupervisorError", "ensure", "status", "stop"]

if TYPE_CHECKING:
    from cortex_supervisor.client import NotRunning, Status, status
    from cortex_supervisor.errors import SupervisorError
    from cortex_supervisor.launch.start import ensure
    from cortex_supervisor.launch.stop import Stopped, stop
else:
    # Every module of the package runs this file first, and most have no use for an HTTP client.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        homes = {"ensure": "launch.start", "stop": "launch.stop", "Stopped": "launch.stop", "SupervisorError": "errors"}
        module = homes.get(name, "client")
        return getattr(importlib.import_module(f"{__name__}.{module}"), name)

    def __dir__() -> list[str]:
        return [*__all__, *(name for name in globals() if name.startswith("__"))]
