import os
import re
import signal
import subprocess
from contextlib import suppress

import psutil
import pytest

from tests.support.binaries import real_cortex
from tests.support.daemon import COMMAND
from tests.support.net import wait_until


def processes_naming(folder):
    return [one for one in psutil.process_iter(["cmdline"]) if f"{folder}/" in " ".join(one.info["cmdline"] or ())]


@pytest.mark.parametrize(
    ("kind", "ending"),
    [("a stand-in", signal.SIGINT), ("the real Cortex", signal.SIGTERM), ("the real Cortex", signal.SIGHUP)],
)
@pytest.mark.slow
def test_what_the_demo_prints_works_when_pasted_and_nothing_is_left(own_home, tmp_path, monkeypatch, kind, ending):
    mayros, scratch = own_home / ".mayros", tmp_path / "it's scratch"
    (mayros / "bin").mkdir(parents=True)
    scratch.mkdir()
    if kind == "the real Cortex":
        (mayros / "bin" / "aingle-cortex").symlink_to(real_cortex())
    # Each of these would stop the demo, or send its status command elsewhere, if it were read.
    (mayros / "cortex-supervisor.json5").write_text("not JSON")
    (mayros / "mayros.json").write_text("{plugins: {entries: {'memory-semantic': {config: {cortex: {p2p: 5}}}}}}")
    monkeypatch.setenv("CORTEX_SUPERVISOR_CORTEX__DATA_DIR", str(mayros / "data"))
    before = sorted(own_home.rglob("*"))

    environment = os.environ | {"TMPDIR": str(scratch), "PATH": os.defpath}
    patient = tmp_path / "patient.json5"
    patient.write_text("{supervisor: {holdMs: 30000}, cortex: {dataDir: '~/not-this'}}")
    demo = subprocess.Popen(
        [COMMAND, "demo", "--config", patient],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=environment,
    )
    try:
        text = ""
        while "Ctrl-C" not in text:
            line = demo.stdout.readline()
            assert line, text
            text += line
        assert f"demo on {kind}" in text and "Cortex is running" not in text
        write, *rest = (line for line in text.splitlines() if line.startswith("  "))
        assert "blue" in subprocess.check_output(write, shell=True, text=True)
        wait_until(lambda: "Filling" not in subprocess.check_output(rest[-1], shell=True, text=True).title())
        _, frozen, _, rebuilt, status = (subprocess.check_output(line, shell=True, text=True) for line in rest)
        assert "blue" in frozen and "X-Cortex-Fallback: archive" in frozen
        assert "blue" in rebuilt and "X-Cortex-Fallback" not in rebuilt
        assert "1 restart" in status
        assert re.search(r"http://[\d.:]+", status)[0] + "/_supervisor/" in text
        demo.send_signal(ending)
        assert demo.wait() == 0
        assert (processes_naming(scratch), list(scratch.iterdir())) == ([], [])
        assert sorted(own_home.rglob("*")) == before
    finally:
        demo.kill()
        for process in processes_naming(scratch):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        demo.communicate()
