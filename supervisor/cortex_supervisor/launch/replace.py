"""The caller's side of `restart --daemon`. The daemon's is in `ownership/handover.py`."""

import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from cortex_supervisor import client
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.launch import drift
from cortex_supervisor.ownership.processes import is_alive

_POLL = 0.02
_ITS_OWN = "It keeps the file, flags and variables that it was started with. To change those, stop it and start it."


def replace(config: Path | None) -> dict[str, object]:
    """Has this installation take over from the running daemon, and waits until it serves."""
    layout = client.layout_of(config)
    old = client.connect(layout)
    pid, version = old.status["pid"], old.status["version"]
    deadline = old.post("handover", {"python": sys.executable})["withinSeconds"] + time.monotonic()
    what = "ended before the installed version served"
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        while is_alive(process):
            with suppress(SupervisorError):  # It answers nothing while it starts.
                if (new := client.find(layout)) and new.token != old.token and new.status["ready"]:
                    now, verdict = new.status["version"], new.status["status"]
                    who = f"A new daemon of version {now}" if now == version else f"Version {now}, after {version},"
                    message = f"{who} has taken over (PID {pid}), and is {verdict}."
                    if differences := drift.other_settings(new, config, advice=_ITS_OWN):
                        message += f"\n{differences}"
                    return {"message": message, "from": version, "to": now, "pid": pid}
            if time.monotonic() >= deadline:
                what = "is not serving yet"
                break
            time.sleep(_POLL)
    raise SupervisorError(
        f"the daemon (PID {pid}) {what}. Accepted writes are in its journal. "
        "See `cortex-supervisor logs`, and start it with `cortex-supervisor ensure`."
    )
