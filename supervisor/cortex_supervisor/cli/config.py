"""`config`: each setting, and where it came from."""

import json
from pathlib import Path

import click

from cortex_supervisor.cli.common import config_option, examples, json_option
from cortex_supervisor.cli.terminal import print_json, print_table, say


@click.command("config", epilog=examples("config", "config --config project.json5 --json"))
@config_option
@json_option
def show_config(config: Path | None, as_json: bool) -> None:
    """Show each setting and where it came from.

    These are the settings that a daemon would start with now, with secrets masked. Exits 78 if they are wrong.
    """
    from cortex_supervisor.settings.load import load

    loaded = load(config)
    if as_json:
        settings = {key: {"value": value, "origin": origin} for key, value, origin in loaded.rows()}
        print_json({"file": loaded.file and str(loaded.file), "settings": settings, "notes": loaded.notes})
        return
    rows = [(key, origin, json.dumps(value, ensure_ascii=False)) for key, value, origin in loaded.rows()]
    print_table([("KEY", "FROM", "VALUE"), *rows])
    for note in loaded.notes:
        say(f"note: {note}", err=True)
