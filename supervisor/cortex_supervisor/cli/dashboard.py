"""`dashboard`: the memory view's address, with its key."""

import os
import sys
import webbrowser
from pathlib import Path

import click

from cortex_supervisor import client
from cortex_supervisor.cli.common import config_option, examples, json_option
from cortex_supervisor.cli.terminal import Progress, report, say


@click.command(epilog=examples("dashboard", "dashboard --print"))
@config_option
@click.option("--print", "only_print", is_flag=True, help="Print the address, and open no browser.")
@json_option
def dashboard(config: Path | None, only_print: bool, as_json: bool) -> None:
    """Open the dashboard, with history and undo unlocked.

    Where there is no browser to open, it prints the address. That holds a key, which works until the daemon stops and
    unlocks nothing else.
    """
    with Progress("Waiting for an answer"):
        daemon = client.connect(client.layout_of(config))
        given, page = daemon.post("memory/key"), f"{daemon.url}/_supervisor/memory"
    # After the #, a key is in no request, log or referrer. A browser's command line gets only a ticket for it.
    if not (only_print or as_json) and _has_desktop() and webbrowser.open(f"{page}#key={given['ticket']}"):
        say(f"Opened {page} in your browser. For an address to paste into another, add --print.")
        return
    address = f"{page}#key={given['key']}"
    report({"url": address}, address, as_json=as_json)
    if not as_json and sys.stdout.isatty():
        say("Its key unlocks history and undo until the daemon stops, so keep it to yourself.", err=True)


def _has_desktop() -> bool:
    """Without one, Python would start a text browser, which cannot run the page."""
    names = ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")
    return any(map(os.environ.get, names)) or (sys.platform == "darwin" and "SSH_CONNECTION" not in os.environ)
