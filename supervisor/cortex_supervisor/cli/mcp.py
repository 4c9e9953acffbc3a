"""`mcp`: a memory server for MCP clients."""

import shlex
import signal
import sys
from importlib.util import find_spec
from pathlib import Path

import click

from cortex_supervisor.cli.common import FILE, config_option, examples, graph_option, parse_url
from cortex_supervisor.cli.terminal import say
from cortex_supervisor.errors import SupervisorError


@click.command(
    epilog=examples("mcp", "mcp --graph my-project", "mcp --url https://nas.example:19094 --token-file laptop.token")
)
@config_option
@graph_option
@click.option("--url", metavar="URL", callback=parse_url, help="Use the daemon whose remote listener is at this URL.")
@click.option("--token-file", type=FILE, metavar="FILE", help="With --url, the file that holds this client's token.")
def mcp(config: Path | None, graph: str | None, url: str | None, token_file: Path | None) -> None:
    """Serve memory to an MCP client, on stdio.

    The client runs this command. It starts the daemon unless that runs, and leaves it running. It needs the extra
    "mcp" to be installed.
    """
    if token_file and not url:
        raise click.UsageError("--token-file goes with --url")
    if config and url:
        raise click.UsageError("give --config for a daemon on this machine or --url for another, and not both")
    if not find_spec("mcp"):
        raise SupervisorError(
            "`mcp` needs MCP's SDK, which is not installed. It comes with the extra `mcp`: in the source folder, run\n"
            f"  {shlex.quote(sys.executable)} -m pip install '.[mcp]'"
        )
    import asyncio

    from cortex_supervisor.launch.start import TIMEOUT, find_or_start
    from cortex_supervisor.mcp.graph import Names
    from cortex_supervisor.mcp.link import Link, LocalDaemon

    if url:
        link = Link(lambda _: url, _token_in(token_file) if token_file else None)
    else:
        for note in find_or_start(config, TIMEOUT)[1]:
            say(f"note: {note}", err=True)
        link = Link(LocalDaemon(config).url)

    from cortex_supervisor.mcp.server import serve

    # An orderly end would wait for the thread that reads the input, and a call is safe to cut off.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    asyncio.run(serve(link, Names(graph)))


def _token_in(file: Path) -> str:
    from cortex_supervisor.settings import tokens

    # A client runs the command with no shell, so nothing else expands the `~`.
    if isinstance(token := tokens.from_file(file.expanduser()), tokens.Lacking):
        raise SupervisorError(f"cannot use --token-file: {token.reason}")
    return token
