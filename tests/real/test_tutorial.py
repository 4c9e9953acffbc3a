"""The tutorial's commands, typed into one shell."""

import re
import subprocess
from pathlib import Path

import pytest

from tests.support.binaries import real_cortex
from tests.support.daemon import COMMAND

pytestmark = pytest.mark.slow

PAGE = Path(__file__).parents[2] / "docs" / "tutorial.md"
BETWEEN = "--- the next block ---"


def test_the_commands_do_what_the_page_says(make_daemon):
    daemon = make_daemon(real_cortex())
    folder = daemon.home / "cortex-tutorial"
    daemon.config = folder / "settings.json5"  # So that its daemon is ended, whatever happens.
    steps = re.findall(r"```sh\n(.*?)```", PAGE.read_text(), re.DOTALL)
    script = f"echo '{BETWEEN}'\n".join(steps).replace("29090", str(daemon.port))
    settings = {"CORTEX__BINARY_PATH": daemon.binary, "SUPERVISOR__UPSTREAM_PORT": daemon.upstream_port}
    settings |= {"SUPERVISOR__SPARE_PORT": daemon.spare_port, "SUPERVISOR__HOLD_MS": 30_000}
    env = daemon.env | {f"CORTEX_SUPERVISOR_{name}": str(value) for name, value in settings.items()}
    env |= {"PATH": f"{Path(COMMAND).parent}:{env['PATH']}", "no_proxy": "*"}

    done = subprocess.run(["bash", "-e", "-c", script], env=env, capture_output=True, text=True, timeout=120)

    assert done.returncode == 0, done.stdout + done.stderr
    shown = done.stdout.split(BETWEEN)
    for quoted in ("201", "202", "X-Cortex-Fallback: archive", "repaired from the archive", "careless"):
        assert f"`{quoted}`" in PAGE.read_text() and quoted in done.stdout
    reads = [
        output
        for commands, output in zip(steps, shown, strict=True)
        if re.search(r"^read_all\b(?!\()", commands, re.MULTILINE)
    ]
    assert len(reads) == 4 and all('"tea"' in output and '"coffee"' in output for output in reads)
    [found] = [output for commands, output in zip(steps, shown, strict=True) if "supervisor search" in commands]
    assert found.strip().splitlines()[1].split()[-4:] == ["me", "ada", "likes", '"coffee"']
    [export] = [output for commands, output in zip(steps, shown, strict=True) if "export\n" in commands]
    assert re.findall(r'"object": ?"(\w+)"', export) in (["tea", "coffee"], ["coffee", "tea"])
    assert not folder.exists() and not (daemon.home / ".local").exists()
