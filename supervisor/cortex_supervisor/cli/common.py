"""Options and help text that commands share."""

from pathlib import Path

import click

# Whoever opens the file says what is wrong with it, and with the right exit code: click's own check would exit 2.
FILE = click.Path(path_type=Path, readable=False)

config_option = click.option(
    "--config", type=FILE, metavar="FILE", help="The settings file. Default: ~/.mayros/cortex-supervisor.json5."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def examples(*arguments: str) -> str:
    """An epilog for a command's help. Each item is what follows the program's name."""
    return "\n".join(["\b", "Examples:", *(f"  cortex-supervisor {line}" for line in arguments)])
