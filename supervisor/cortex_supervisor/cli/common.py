"""What commands share: options, help text, and cleaning up when told to end."""

import re
import signal
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import click

from cortex_supervisor.errors import SupervisorError

PROGRAM = "cortex-supervisor"

_DAY = 86_400


class _Seconds(click.types.FloatParamType):
    name = "seconds"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        seconds: float = super().convert(value, param, ctx)
        if not 0 <= seconds <= _DAY:  # FloatRange would let "nan" through.
            self.fail(f"expected 0 to {_DAY} seconds", param, ctx)
        return seconds


class _Text(click.types.StringParamType):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        try:
            return str(value).encode().decode()
        except UnicodeError:
            self.fail("expected UTF-8 text", param, ctx)


class _Name(_Text):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        return super().convert(value, param, ctx) or self.fail("the name is empty", param, ctx)


SECONDS = _Seconds()
TEXT = _Text()
# Whoever opens the file says what is wrong with it, and with the right exit code: click's own check would exit 2.
FILE = click.Path(path_type=Path, readable=False)

config_option = click.option(
    "--config", type=FILE, metavar="FILE", help="The settings file. Default: ~/.mayros/cortex-supervisor.json5."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
graph_option = click.option(
    "--graph", type=_Name(), metavar="NAME", help="Which graph of MCP entities. Each is apart. Default: default."
)


def parse_url(_context: click.Context, _option: click.Parameter, url: str | None) -> str | None:
    if url is None:
        return None
    with suppress(ValueError):
        parts = urlsplit(url := url.strip())
        if "@" in parts.netloc:
            raise click.BadParameter("a user or password in the URL is not supported")
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and re.fullmatch("[!-~]+", url):
            return url
    raise click.BadParameter("expected a URL such as http://HOST:PORT, in ASCII and with no spaces")


def perform(
    config: Path | None,
    operation: str,
    arguments: Mapping[str, object] = {},
    on_progress: Callable[[int], None] = lambda _: None,
) -> Any:
    """Has the daemon do one of `admin.operations`, or does it in this process if none runs. Waits for its end."""
    from cortex_supervisor import client
    from cortex_supervisor.launch import drift

    if (daemon := client.find(client.layout_of(config))) is None:
        from cortex_supervisor import offline

        return offline.perform(config, operation, arguments, on_progress)
    if versions := drift.other_version(daemon.status):
        raise SupervisorError(f"{versions} {drift.UPGRADE}")
    result = daemon.perform(operation, arguments)
    while result.get("state") == "running":
        on_progress(result["done"])
        result = daemon.get("restore/progress")
    return result


def examples(*arguments: str) -> str:
    """An epilog for a command's help. Each item is what follows the program's name."""
    return "\n".join(["\b", "Examples:", *(f"  {PROGRAM} {line}" for line in arguments)])


@contextmanager
def ending_on_sigterm() -> Iterator[None]:
    """SIGTERM unwinds the stack, so that whatever is inside cleans up."""
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


@contextmanager
def scratch_folder(prefix: str, parent: Path | None = None) -> Iterator[Path]:
    """A private folder that is removed afterwards, even if SIGTERM comes first."""
    import tempfile

    with ending_on_sigterm(), tempfile.TemporaryDirectory(prefix=prefix, dir=parent) as folder:
        yield Path(folder)
