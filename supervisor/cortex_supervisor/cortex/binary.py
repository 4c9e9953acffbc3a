"""The Cortex binary: where it is, which version it is, and how to call it."""

import contextlib
import errno
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.settings.layers import PREFIX, mayros_dir

if TYPE_CHECKING:
    from cortex_supervisor.settings.models import Settings

NAME = "aingle-cortex"

# What systemd tells its main process. A child that inherited these could answer in our name or take our sockets.
_OURS_ALONE = re.compile(
    rf"({PREFIX}|WATCHDOG_|LISTEN_|MEMORY_PRESSURE_).*|(MAIN|MANAGER)PID(FDID)?"
    r"|NOTIFY_SOCKET|INVOCATION_ID|JOURNAL_STREAM|SYSTEMD_EXEC_PID|FDSTORE|PIDFILE"
)
_CREDENTIAL = re.compile(r"token|secret|password", re.IGNORECASE)
# By default Cortex colours its log even on a pipe, and writes two lines for each request.
_QUIET_LOG = {"NO_COLOR": "1", "RUST_LOG": "aingle_cortex=info"}
# Where a library is missing the loader exits with 127, but where one is too old, with 1.
_LOADER_FAULT = re.compile(r"not found \(required by|Error (loading shared library|relocating)|^dyld\b", re.MULTILINE)
_EXEC_HINTS = {
    errno.ENOEXEC: "it is not a program for this kind of machine",
    errno.EACCES: "check that it is an executable file, on a file system that allows programs",
    errno.ENOENT: "the file, or the loader or interpreter that it names, is missing",
}


class Version(NamedTuple):
    major: int
    minor: int
    patch: int

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}.{self.patch}"

    @classmethod
    def parse(cls, text: str) -> "Version | None":
        """The first x.y.z in `text`."""
        found = re.search(r"(\d{1,9})\.(\d{1,9})\.(\d{1,9})", text)
        return cls(*map(int, found.groups())) if found else None


MINIMUM = Version(0, 6, 2)
NEWEST_KNOWN = Version(0, 9, 1)
UNKNOWN_ROUTES = "writes to routes that it has gained are passed on, but not journaled"


def locate(configured: Path | None) -> Path | None:
    """The executable to run. A configured path has no fallback."""
    found = shutil.which(configured.absolute()) if configured else shutil.which(default_path()) or shutil.which(NAME)
    return Path(found).absolute() if found else None


def why_missing(configured: Path | None, proven: Path) -> str:
    """Why `locate` finds nothing, and what to do about it."""
    if file := unrunnable(configured):
        return f"{file} is not executable; {how_to_allow(file)}"
    return f"no executable was found at {where_expected(configured)}; {how_to_install(proven)}"


def unrunnable(configured: Path | None) -> Path | None:
    """The file that `locate` would have found, if it could be executed."""
    places = [configured] if configured else [default_path(), *(Path(each, NAME) for each in os.get_exec_path())]
    return next(filter(os.path.isfile, places), None)


def where_expected(configured: Path | None) -> str:
    path = configured or default_path()
    with contextlib.suppress(OSError):
        if path.is_dir():
            return f"{path}, which is a folder"
        if path.is_symlink():
            return f"{path}, which is a broken link to {path.readlink()}"
    return str(path) if configured else f"{path} or on PATH"


def how_to_allow(file: Path) -> str:
    return f"run `chmod +x {shlex.quote(str(file))}`, and check that its file system allows programs"


def how_to_install(proven: Path) -> str:
    if proven.is_file():
        return f"`cortex-supervisor update {shlex.quote(str(proven))}` puts back the one that last ran well"
    return "`cortex-supervisor update --latest` installs one"


def install_path(configured: Path | None) -> Path:
    """Where an update goes."""
    return locate(configured) or configured or default_path()


def default_path() -> Path:
    return mayros_dir() / "bin" / NAME


def read_version(binary: Path, timeout: float = 5.0) -> Version | None:
    """Blocks. None if the binary runs but gives no version; SupervisorError if it cannot be run at all."""
    # Before 0.3.4, Cortex ignores --version and starts a server: keep that one away from our ports and data.
    command = [str(binary.absolute()), "--version", "--host", "127.0.0.1", "--port", "0", "--memory"]
    plain = {name: value for name, value in clean_environment(os.environ).items() if not _CREDENTIAL.search(name)}
    # A file, unlike a pipe, cannot keep us waiting for a process that the binary left behind.
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        try:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                env=plain,
                start_new_session=True,
            )
        except OSError as error:
            hint = _EXEC_HINTS.get(error.errno or 0)
            raise SupervisorError(f"cannot run {binary}: {error.strerror}" + (f"; {hint}" if hint else "")) from None
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(timeout)
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        said, complaint = (os.pread(file.fileno(), 4096, 0).decode(errors="replace") for file in (output, errors))
    if process.returncode in (126, 127) or (process.returncode and _LOADER_FAULT.search(complaint)):
        raise SupervisorError(f"cannot run {binary}: {complaint.strip() or f'exit code {process.returncode}'}")
    if process.returncode == -signal.SIGILL:
        raise SupervisorError(f"cannot run {binary}: it uses instructions that this processor lacks (SIGILL)")
    return Version.parse(said) if process.returncode == 0 else None


def known_fault(version: Version) -> str | None:
    if version == (0, 6, 3):
        return "Cortex 0.6.3 panics at start when it is given a database; use 0.7.0 or later."
    if version <= (0, 4, 0):
        return f"Cortex {version} persists nothing, so every stop loses all its data; use 0.7.0 or later."
    return None


def arguments(settings: "Settings", database: Path) -> list[str]:
    """What follows the binary on Cortex's command line."""
    result = ["--host", "127.0.0.1", "--port", str(settings.supervisor.upstream_port), "--db", str(database)]
    p2p = settings.cortex.p2p
    if p2p.enabled:
        result += ["--p2p", "--p2p-port", str(p2p.port)]
        if p2p.seed:
            result += ["--p2p-seed", p2p.seed.get_secret_value()]
        if p2p.mdns:
            result.append("--p2p-mdns")
        for peer in p2p.manual_peers:
            result += ["--p2p-peer", peer]
    return [*result, *settings.supervisor.extra_args]


def clean_environment(environ: Mapping[str, str]) -> dict[str, str]:
    """`environ` without what is meant for the supervisor alone."""
    return {name: value for name, value in environ.items() if not _OURS_ALONE.fullmatch(name)}


def environment(settings: "Settings", secrets: Mapping[str, str], environ: Mapping[str, str]) -> dict[str, str]:
    configured = {name: value.get_secret_value() for name, value in settings.supervisor.env.items()}
    tokens = {client.token.get_secret_value() for client in settings.supervisor.remote.clients if client.token}
    inherited = {
        name: value for name, value in clean_environment(environ).items() if not any(t in value for t in tokens)
    }
    # A backtrace would push the reason for a panic out of the lines that we keep.
    return {**_QUIET_LOG, **inherited, "RUST_BACKTRACE": "0", **secrets, **configured}
