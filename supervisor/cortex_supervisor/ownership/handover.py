"""`restart --daemon`: this process becomes the installed version, and keeps its listening sockets and its lock.

It is an `exec`, so the PID stays, and a terminal, systemd or a container sees nothing end. There is no way back from
that, so the installed version first has a trial in a process of its own, while this one serves on.
"""

import asyncio
import json
import logging
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import NoReturn

from cortex_supervisor import __version__
from cortex_supervisor.errors import ConfigurationError, SupervisorError
from cortex_supervisor.layout import Layout
from cortex_supervisor.ownership.address import Address, check_new_ports, configured_addresses
from cortex_supervisor.ownership.trial_stores import copy_stores
from cortex_supervisor.settings.layers import PREFIX
from cortex_supervisor.settings.models import Settings
from cortex_supervisor.waiting import in_thread

VARIABLE = f"{PREFIX}HANDOVER"
"""Holds a `Bequest`. A release that cannot take over refuses it as an unknown setting, and so fails its trial."""
FORMAT = 1
TRIAL_SECONDS = 90.0

_PASSED = "passed its trial: "
_LAST_LINES = 12
_FOLDER = "handover-"
_OWN_SECONDS = TRIAL_SECONDS - 10
"""A trial gives up before it is killed, since only then is it heard."""


@dataclass(frozen=True)
class Bequest:
    """What one release tells the next. Later ones must go on reading this format."""

    flags: Mapping[str, object] = field(default_factory=dict)
    sockets: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """The descriptors that listen on each `host:port`."""
    guard: int | None = None
    """The locked descriptor that keeps a second supervisor away."""
    trial: str | None = None
    """For a trial: a data folder with empty stores, in the formats that the running release writes.

    0.2.0 tries only those. Later releases put copies of the real ones in their place.
    """
    data: str | None = None
    """For a trial: the data folder in use."""
    addresses: Sequence[str] = ()
    """For a trial: each `host:port` in the settings in force."""

    @classmethod
    def receive(cls) -> "Bequest":
        """An empty one at an ordinary start."""
        fields = json.loads(os.environ.pop(VARIABLE, "{}"))
        if fields.pop("version", FORMAT) > FORMAT:
            raise ConfigurationError(f"cortex-supervisor {__version__} cannot take over from a release that new.")
        return cls(**fields)

    def environment(self) -> dict[str, str]:
        return {**os.environ, VARIABLE: json.dumps({"version": FORMAT, **asdict(self)})}

    def listening_sockets(self) -> dict[str, list[socket.socket]] | None:
        """None at an ordinary start."""
        if self.guard is None:
            return None
        return {address: [socket.socket(fileno=each) for each in numbers] for address, numbers in self.sockets.items()}

    def check(self, settings: Settings) -> None:
        """Raises if a daemon with these settings could not take over."""
        if str(settings.cortex.data_dir) != self.data:
            raise ConfigurationError(f"cortex.dataDir is no longer {self.data}. To change it, use `stop` and `ensure`.")
        check_new_ports(settings, self.addresses)


@contextmanager
def on_trial(real: Layout, trial: Layout) -> Iterator[None]:
    """Fills `trial` with copies of the stores. The trial has passed if the block raises nothing."""
    timer = threading.Timer(_OWN_SECONDS, _give_up)
    timer.start()
    try:
        copy_stores(real, trial)
        yield
    except SupervisorError as error:
        raise SupervisorError(str(error).replace(str(trial.data), str(real.data))) from None
    finally:
        timer.cancel()
        shutil.rmtree(trial.ours, ignore_errors=True)  # The running daemon would do it on its event loop.
    print(f"{_PASSED}{__version__}")


def remove_trials(layout: Layout) -> None:
    """A kill may have left one, with its copy of all the data."""
    for folder in layout.ours.glob(f"{_FOLDER}*"):
        shutil.rmtree(folder, ignore_errors=True)


def _give_up() -> None:
    took = f"Opening copies of the stores took over {_OWN_SECONDS:g} s, which is too long to keep clients waiting."
    print(f"{took} Stop the daemon, and start it again.", flush=True)
    os._exit(1)


@dataclass(frozen=True)
class Invocation:
    """How the daemon was asked to run. Its successor is asked in the same way."""

    config: Path | None
    flags: Mapping[str, object]
    log_file: Path | None

    def command(self, python: str) -> list[str]:
        options = {"--config": self.config, "--log-file": self.log_file}
        words = [word for name, value in options.items() if value for word in (name, str(value))]
        return [python, "-P", "-m", "cortex_supervisor", "run", *words]


@dataclass(frozen=True)
class Successor:
    """An installation that has passed its trial."""

    version: str
    command: list[str]
    bequest: Bequest

    @classmethod
    async def after_trial(
        cls, python: str, invocation: Invocation, settings: Settings, make_stores: Callable[[Layout], None]
    ) -> "Successor":
        """Raises SupervisorError, with its last words, if it cannot start on what `make_stores` leaves."""
        layout, command = Layout(settings.cortex.data_dir), invocation.command(python)
        bequest = Bequest(invocation.flags)
        try:
            with tempfile.TemporaryDirectory(prefix=_FOLDER, dir=layout.ours) as folder:
                await in_thread(make_stores, Layout(Path(folder)))
                addresses = list(configured_addresses(settings))
                trial = replace(bequest, trial=folder, data=str(layout.data), addresses=addresses)
                code, said = await _run(command, trial.environment())
        except TimeoutError:
            raise _unfit(f"It did not finish its trial within {TRIAL_SECONDS:g} s.") from None
        except (OSError, ValueError) as error:
            raise _unfit(f"It could not be tried with {python!r}: {error}") from None
        versions = [line.removeprefix(_PASSED) for line in said if line.startswith(_PASSED)]
        if code or not versions:
            raise _unfit("\n".join(said[-_LAST_LINES:]) or f"It exited with code {code} and said nothing.")
        return cls(versions[0], command, bequest)

    def take_over(self, guard: int, address: Address) -> NoReturn:
        """Call it once everything else has stopped. Connections wait in the kernel until the successor accepts them."""
        sockets = {name: [each.fileno() for each in listening] for name, listening in address.held.items()}
        from_systemd = [each.fileno() for each in address.inherited]  # LISTEN_PID and LISTEN_FDS stay true.
        for numbers in (*sockets.values(), [guard], from_systemd):
            for descriptor in numbers:
                os.set_inheritable(descriptor, True)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # A reload must not kill it before it has a handler.
        logging.shutdown()
        try:
            os.execve(self.command[0], self.command, replace(self.bequest, sockets=sockets, guard=guard).environment())
        except OSError as error:
            raise SupervisorError(f"cannot run {self.command[0]}: {error.strerror}. Start the daemon again.") from None


async def _run(command: Sequence[str], environment: Mapping[str, str]) -> tuple[int, list[str]]:
    process = await asyncio.create_subprocess_exec(
        *command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=environment
    )
    try:
        async with asyncio.timeout(TRIAL_SECONDS):
            output, _ = await process.communicate()
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        code = await process.wait()
    return code, output.decode(errors="replace").splitlines()


def _unfit(why: str) -> SupervisorError:
    return SupervisorError(f"a new daemon cannot start, so the running one ({__version__}) serves on.\n{why}")
