"""The command line: a thin client. A command's module is imported only when that command is used."""

import importlib
from typing import Any

import click

from cortex_supervisor import __version__
from cortex_supervisor.cli.common import examples
from cortex_supervisor.cli.terminal import printable
from cortex_supervisor.errors import SupervisorError

PROGRAM = "cortex-supervisor"

COMMANDS = {
    "run": "run:run",
}
"""For each command, in the order that help lists them: its module in this package, and its name there."""


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, _, name = COMMANDS[cmd_name].partition(":")
        command: click.Command = getattr(importlib.import_module(f"{__name__}.{module}"), name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SupervisorError as error:
            click.echo("\n".join(map(printable, str(error).split("\n"))), err=True)
            ctx.exit(error.exit_code)


@click.group(
    PROGRAM,
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog=examples("demo", "ensure", "status", "run --help"),
)
@click.version_option(__version__, prog_name=PROGRAM, message="%(prog)s %(version)s")
def cli() -> None:
    """Keeps a Cortex server alive, and its clients working and their writes safe when it is not."""


def main() -> None:
    cli(prog_name=PROGRAM)
