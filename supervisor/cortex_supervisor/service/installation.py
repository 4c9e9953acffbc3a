"""What a unit must know about this installation: whom it runs as, and the settings that it will find."""

import contextlib
import os
import pwd
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from cortex_supervisor.cortex import binary
from cortex_supervisor.errors import ConfigurationError, SupervisorError
from cortex_supervisor.settings.layers import (
    CONFIG_VARIABLE,
    PATH_VARIABLES,
    PREFIX,
    absolute,
    find_file,
    mayros_dir,
    path_variables,
)
from cortex_supervisor.settings.load import load
from cortex_supervisor.settings.models import Settings
from cortex_supervisor.upstream.pool import authority

# Only paths go into a unit. Any user can read its environment, and other variables may hold secrets.
_MAYROS_PATHS = ("MAYROS_HOME", "MAYROS_STATE_DIR", "MAYROS_CONFIG_PATH")
_SYSTEM_PATH = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")


class Account(NamedTuple):
    name: str
    uid: int
    gid: int
    home: Path

    @classmethod
    def find(cls, who: str | int) -> "Account":
        try:
            entry = pwd.getpwuid(int(who)) if str(who).isdecimal() else pwd.getpwnam(str(who))
        except (KeyError, OverflowError):
            raise SupervisorError(f"there is no user {who}. Name one with --run-as.") from None
        home = Path.home() if entry.pw_uid == os.geteuid() else Path(entry.pw_dir)
        return cls(entry.pw_name, entry.pw_uid, entry.pw_gid, home)


@dataclass(frozen=True)
class Installation:
    account: Account
    python: Path
    config: Path | None
    """The settings file, if one was named."""
    environment: dict[str, str]
    settings: Settings
    cortex: Path
    """Where the binary is, or where an update would put it."""
    writable: list[Path]

    @property
    def data(self) -> Path:
        return self.settings.cortex.data_dir

    @property
    def paths(self) -> list[Path]:
        """What the service has to see."""
        variables = [Path(self.environment[name]) for name in _MAYROS_PATHS if name in self.environment]
        named = [self.config] if self.config else []
        return [self.python, Path(__file__), self.account.home, self.data, self.cortex, *named, *variables]

    def command(self, name: str) -> list[str]:
        config = ["--config", str(self.config)] if self.config else []
        return [str(self.python), "-P", "-m", "cortex_supervisor", name, *config]

    def addresses(self) -> list[str]:
        """A socket unit takes no host names."""
        host, port = self.settings.cortex.host, self.settings.cortex.port
        try:
            found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        except OSError as error:
            raise ConfigurationError(f"cannot resolve {host}: {error.strerror}. Check cortex.host.") from None
        return sorted({authority(str(address[0]), port) for *_, address in found})

    def notes(self) -> Iterator[str]:
        name = self.account.name
        for variable in sorted(os.environ):
            if variable.startswith((PREFIX, "AINGLE_")) and variable not in (CONFIG_VARIABLE, *PATH_VARIABLES):
                yield f"the service will not have {variable}. Put that in the settings file."
        if self.account.uid and not self.data.exists() and _owner(_nearest(self.data)) != self.account.uid:
            yield f"{self.data} does not exist, and the folder above it is not {name}'s. Create it for that user."
        if os.geteuid() == 0 and self.account.uid and not self._can_run():
            yield f"{name} cannot run {self.python}. Install cortex-supervisor where that user can read it."

    def _can_run(self) -> bool:
        name, uid, gid, _ = self.account
        command = [str(self.python), "-I", "-c", "import cortex_supervisor"]
        try:
            done = subprocess.run(
                command, user=uid, group=gid, extra_groups=os.getgrouplist(name, gid), env={}, capture_output=True
            )
        except PermissionError:
            return False
        return done.returncode == 0


def for_user_unit(config: Path | None) -> Installation:
    if os.geteuid() == 0 and os.environ.get("SUDO_USER", "root") != "root":
        raise SupervisorError("under sudo, --user would install a service for root. Run it without sudo.")
    return _survey(config, Account.find(os.geteuid()))


def for_system_unit(config: Path | None, run_as: str | None) -> Installation:
    """Runs as the owner of the data, or with no data yet as whoever asks. Root has to be named."""
    asking = os.environ.get("SUDO_USER") if os.geteuid() == 0 else None
    found = _survey(config, Account.find(run_as or asking or os.geteuid()))
    data, owner = found.data, _owner(found.data)
    if owner is not None and owner != found.account.uid:
        account = Account.find(owner)
        # The owner's home has other settings, which may name another folder.
        if run_as or (found := _survey(config, account)).data != data:
            raise SupervisorError(
                f"{data} belongs to {account.name}, and the service must run as the owner of its data. "
                f"Pass --run-as {account.name} with a --config that sets cortex.dataDir, or change the folder's owner."
            )
    if found.account.uid == 0 and not run_as:
        raise SupervisorError(
            f"the service would run as root, on {data}. Name the user who is to own the data with --run-as, "
            "or pass --run-as root if you mean it."
        )
    return found


def _survey(config: Path | None, account: Account) -> Installation:
    """Reads the settings as the service will: with its home and variables, in its working directory."""
    named = find_file(config, os.environ) if config or os.environ.get(CONFIG_VARIABLE) else None
    environment = {"HOME": str(account.home)}
    for name in _MAYROS_PATHS:
        if value := os.environ.get(name, "").strip():
            environment[name] = value if value.startswith("~") else str(absolute(value))
    # With the service's home, which is what ~ and $HOME will mean to it.
    with _environment(os.environ | environment):
        environment |= path_variables(os.environ)
    search_path = os.pathsep.join(str(absolute(folder)) for folder in os.get_exec_path())
    with _environment(environment | {"PATH": search_path}), contextlib.chdir("/"):
        settings = load(named, to_serve=True).settings
        cortex = binary.install_path(settings.cortex.binary_path)
        if settings.cortex.binary_path is None and cortex != binary.default_path():
            environment["PATH"] = os.pathsep.join(dict.fromkeys([str(cortex.parent), *_SYSTEM_PATH]))
        folders = (settings.cortex.data_dir, mayros_dir(), cortex.parent, settings.supervisor.backup.folder)
    writable = sorted({_writable(folder, account) for folder in folders if folder})
    return Installation(account, Path(sys.executable), named, environment, settings, cortex, writable)


def _writable(folder: Path, account: Account) -> Path:
    """A folder that is yet to be made needs the one above it."""
    above = _nearest(folder)
    return above if _owner(above) == account.uid and above != Path("/") else folder


def _nearest(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if _owner(folder) is not None)


def _owner(path: Path) -> int | None:
    try:
        return path.stat().st_uid
    except FileNotFoundError:
        return None


@contextlib.contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.clear()
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)
