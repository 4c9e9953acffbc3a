"""Making sure that a daemon runs: finding it, or starting it through systemd or in the background."""

import json
import os
import re
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from cortex_supervisor import client
from cortex_supervisor.errors import EX_CONFIG, ConfigurationError, SupervisorError
from cortex_supervisor.launch import drift
from cortex_supervisor.launch.units import unit_for
from cortex_supervisor.layout import Layout
from cortex_supervisor.ownership.account import create_as_owner
from cortex_supervisor.settings.layers import CONFIG_VARIABLE, PREFIX, absolute, is_path, path_variables
from cortex_supervisor.settings.mayros import MayrosConfig

TIMEOUT = 60.0

_POLL = 0.05
_QUIET = 3.0
_ON_ITS_WAY = ("activating", "active", "reloading", "deactivating")
_BETWEEN_STARTS = 1.0
_MAYROS_PATHS = ("MAYROS_HOME", "MAYROS_STATE_DIR")


def ensure(config: str | os.PathLike[str] | None = None, *, timeout: float = TIMEOUT) -> str:
    """Starts the daemon unless it runs, waits until it serves, and returns its URL.

    Raises SupervisorError, with the reason, if it cannot start or does not serve within `timeout` seconds.
    Warns if a daemon that was running already is of another version, or has other settings.
    """
    url, notes = find_or_start(config, timeout)
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return url


def find_or_start(
    config: str | os.PathLike[str] | None, timeout: float, on_wait: Callable[[str], None] = lambda _: None
) -> tuple[str, list[str]]:
    """The URL, and what a person should know about the daemon there. `on_wait` is told what takes long, once each."""
    layout = client.layout_of(config)
    deadline, quiet_until = time.monotonic() + timeout, time.monotonic() + _QUIET
    next_start, told = 0.0, set[str]()
    while True:
        obstacle = "it is still starting"
        try:
            if daemon := client.find(layout, min(client.TIMEOUT if told else _QUIET, _left(deadline))):
                if daemon.status["stopping"]:
                    obstacle = f"the last one (PID {daemon.status['pid']}) is still stopping"
                elif daemon.status["ready"]:
                    return daemon.url, list(drift.notes(daemon, None if config is None else Path(config)))
            elif time.monotonic() >= next_start:
                if unit := unit_for(layout.data):
                    _start_unit(*unit, deadline)
                elif url := _start_in_turn(config, layout, deadline):
                    return url, []
                next_start = time.monotonic() + _BETWEEN_STARTS
        except client.TooOld:
            raise
        except client.TimedOut as error:
            obstacle = str(error).removesuffix(".")
        except OSError as error:
            raise SupervisorError(f"cannot start a daemon on {layout.data}: {error}") from None
        if time.monotonic() >= deadline:
            raise SupervisorError(
                f"no daemon served on {layout.data} within {timeout:g} s: {obstacle}. See `cortex-supervisor logs`."
            )
        # An obstacle is the same one whatever figures it names.
        if time.monotonic() >= quiet_until and (gist := re.sub(r"[\d.]", "", obstacle)) not in told:
            told.add(gist)
            on_wait(obstacle)
        time.sleep(_POLL)


def _left(deadline: float) -> float:
    """Never so little that an answer which is ready could be missed."""
    return max(deadline - time.monotonic(), 0.5)


def _start_unit(scope: list[str], unit: str, deadline: float) -> None:
    import subprocess

    def systemctl(verb: str) -> "subprocess.CompletedProcess[str]":
        # With no terminal, it cannot stop to ask for a password.
        return subprocess.run(
            ["systemctl", *scope, verb, unit],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_left(deadline),
            start_new_session=True,
        )

    with suppress(subprocess.TimeoutExpired):
        done = systemctl("start")
        # Only root may start a system unit, but anybody may wait for one that systemd is already starting.
        if done.returncode and (scope or systemctl("is-active").stdout.strip() not in _ON_ITS_WAY):
            command, journal = " ".join(done.args), " ".join(["journalctl", *scope, "-u", unit])
            rights = "" if scope else f"If that is for lack of rights, run `sudo {command}`. "
            name = Path(unit).stem.removeprefix("cortex-supervisor").removeprefix("-")
            uninstall = " ".join(["service uninstall", *scope, *(["--name", name] if name else [])])
            raise SupervisorError(
                f"cannot start the installed service: `{command}` exited with {done.returncode}:\n"
                f"{done.stderr.strip()}\n{rights}The daemon's own reason is in `{journal}`. "
                f"To do without systemd, remove the unit with `{uninstall}`."
            )


def _start_in_turn(config: str | os.PathLike[str] | None, layout: Layout, deadline: float) -> str | None:
    """The URL, or None if somebody else is starting the daemon. Taking turns only saves work: it has its own lock."""
    import filelock

    create_as_owner(layout)
    with suppress(filelock.Timeout), filelock.FileLock(layout.ours / "launch.lock", blocking=False):
        # The caller before us may have finished since we looked.
        return None if client.find(layout) else _start_detached(config, layout, deadline)
    return None


def _start_detached(config: str | os.PathLike[str] | None, layout: Layout, deadline: float) -> str | None:
    import selectors
    import subprocess

    command = [sys.executable, "-P", "-m", "cortex_supervisor.cli.detached", str(layout.data)]
    if named := config or os.environ.get(CONFIG_VARIABLE):
        command.append(str(absolute(os.fspath(named))))
    with layout.log.open("a+b") as log, selectors.DefaultSelector() as selector:
        logged = log.tell()
        # This process forks and exits at once, so leaving the block reaps it and the daemon is no child of ours.
        with subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            cwd="/",
            env=_environment(),
            start_new_session=True,
        ) as starter:
            assert starter.stdout
            selector.register(starter.stdout, selectors.EVENT_READ)
            if not selector.select(_left(deadline)):
                return None
            report = starter.stdout.readline()
        match json.loads(report or "null"):
            case {"url": str(url)}:
                return url
            case {"alreadyRunning": True}:
                return None
            case {"error": str(message), "exitCode": code}:
                raise (ConfigurationError if code == EX_CONFIG else SupervisorError)(message)
        log.seek(logged)
        last_words = log.read().decode(errors="replace").splitlines()[-20:]
    raise SupervisorError("\n".join([f"the daemon ended before it served; its log is {layout.log}", *last_words]))


def _environment() -> dict[str, str]:
    """Ours, less what systemd meant for the caller, and with paths that mean the same from any folder."""
    from cortex_supervisor.cortex.binary import clean_environment

    environment = clean_environment(os.environ) | {k: v for k, v in os.environ.items() if k.startswith(PREFIX)}
    environment |= path_variables(environment)
    for name in _MAYROS_PATHS:
        if is_path(value := environment.get(name, "")) and not value.startswith("~"):
            environment[name] = str(absolute(value))
    for name in ("PATH", "PYTHONPATH"):
        if folders := environment.get(name):
            environment[name] = os.pathsep.join(str(Path(folder).absolute()) for folder in folders.split(os.pathsep))
    if file := MayrosConfig(os.environ).file:
        environment["MAYROS_CONFIG_PATH"] = str(file)
    return environment
