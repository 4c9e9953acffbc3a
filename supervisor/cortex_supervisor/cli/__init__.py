"""The command line: a thin client. A command's module is imported only when that command is used."""

import importlib
import io
import sys
from typing import Any, NoReturn

import click

from cortex_supervisor import __version__
from cortex_supervisor.cli.common import PROGRAM, examples
from cortex_supervisor.cli.terminal import say
from cortex_supervisor.errors import EX_CONFIG, SupervisorError

COMMANDS = {
    "run": "run:run",
    "demo": "demo:demo",
    "setup": "setup:setup",
    "ensure": "ensure:ensure",
    "exec": "ensure:execute",
    "mcp": "mcp:mcp",
    "status": "status:status",
    "dashboard": "dashboard:dashboard",
    "logs": "logs:logs",
    "healthcheck": "healthcheck:healthcheck",
    "restart": "control:restart",
    "stop": "control:stop",
    "reload": "control:reload",
    "update": "update:update",
    "queue": "queue:queue",
    "search": "search:search",
    "history": "history:history",
    "restore": "restore:restore",
    "backup": "backup:backup",
    "accept-loss": "backup:accept_loss",
    "export": "backup:export",
    "import": "restore:import_file",
    "doctor": "doctor:doctor",
    "config": "config:show_config",
    "service": "service:service",
}
"""For each command, in the order that help lists them: its module in this package, and its name there."""

# click exits 2. Docker reserves that code, and systemd would start a `run` with bad flags again and again.
_USAGE_EXIT_CODES = {"healthcheck": 1, "run": EX_CONFIG}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, _, name = COMMANDS[cmd_name].partition(":")
        command: click.Command = getattr(importlib.import_module(f"{__name__}.{module}"), name)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        # click suggests only commands that are already loaded.
        if args[0] not in COMMANDS and not ctx.resilient_parsing:
            from difflib import get_close_matches

            if meant := ["ensure", "run"] if args[0] == "start" else get_close_matches(args[0], COMMANDS, 1, 0.7):
                ctx.fail(f"No such command {args[0]!r}. Did you mean {' or '.join(meant)}?")
        return super().resolve_command(ctx, args)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args[:1] == ["help"] and not ctx.resilient_parsing:
            args = [*(word for word in args if word != "help"), "--help"]
        command = next((word for word in args if word in COMMANDS), None)
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            if command:
                _refuse(click.UsageError(f"options go after the command: {command} {error.option_name}", ctx), command)
            raise

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            _refuse(error, ctx.invoked_subcommand)
        except SupervisorError as error:
            say(str(error), err=True)
            ctx.exit(error.exit_code)


def _refuse(error: click.UsageError, command: str | None) -> NoReturn:
    error.show()
    raise click.exceptions.Exit(_USAGE_EXIT_CODES.get(command or "", error.exit_code))


@click.group(
    PROGRAM,
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog=examples("demo", "ensure", "status", "help run"),
)
@click.version_option(__version__, prog_name=PROGRAM, message="%(prog)s %(version)s")
def cli() -> None:
    """Keeps a Cortex server alive, and its clients working and their writes safe when it is not."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    cli(prog_name=PROGRAM)
