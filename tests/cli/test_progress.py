"""Progress on a terminal. Each command is held up until its line has been seen, so no test depends on timing."""

import gzip
import os
import pty
import re
import select
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest

from tests.support.archive import start
from tests.support.backup import Client
from tests.support.daemon import COMMAND

WIPE = "\r\x1b[K"
PATIENCE = 60


class Terminal:
    def __init__(self, descriptor):
        self._descriptor = descriptor
        self.sent = ""

    def wait_for(self, pattern):
        while not re.search(pattern, self.sent):
            assert self._read(), f"it ended before it showed {pattern!r}: {self.sent!r}"

    def type(self, text):
        os.write(self._descriptor, text.encode())

    def final_lines(self):
        """What stays on the screen, once the command has ended."""
        while self._read():
            pass
        return [line.rpartition(WIPE)[2] for line in self.sent.split("\r\n")]

    def _read(self):
        assert select.select([self._descriptor], [], [], PATIENCE)[0], f"nothing more after {self.sent!r}"
        with suppress(OSError):
            self.sent += (more := os.read(self._descriptor, 65536).decode())
            return more
        return ""


@contextmanager
def on_a_terminal(*command, **options):
    ours, theirs = pty.openpty()
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, **options) as process:
        os.close(theirs)
        try:
            yield Terminal(ours), process
        finally:
            process.kill()
            os.close(ours)


def line_for(doing):
    return rf"\r{doing}\.\.\. \(\d+ s\)\x1b\[K"


WAITS_FOR_THE_DAEMON = {
    "status": "Waiting for an answer",
    "dashboard --print": "Waiting for an answer",
    "logs": "Reading the log",
    "healthcheck": "Waiting for an answer",
    "healthcheck --wait 30": "Waiting for the check to pass",
    "ensure": "Waiting for the daemon",
    "exec -- true": "Waiting for the daemon",
    "stop": "Stopping",
    "restart": "Restarting Cortex",
    "restart --daemon": "Replacing the daemon",
    "reload": "Reloading",
    "doctor": "Examining",
    "update /bin/true": "Installing and verifying",
    "queue list": "Reading the queue",
    "queue retry": "Queueing again",
    "queue drop 1": "Dropping",
    "search tea": "Searching",
    "accept-loss": "Accepting the loss",
    "history": "Bringing the archive up to date",
    "history purge": "Bringing the archive up to date",
    "restore --to 1h": "Bringing the archive up to date",
    "import /dev/null": "Bringing the archive up to date",
    "backup copy.gz": "Bringing the archive up to date",
    "export": "Bringing the archive up to date",
}


@pytest.fixture
def frozen(make_daemon):
    daemon = start(make_daemon())
    daemon.process.send_signal(signal.SIGSTOP)
    yield daemon
    daemon.process.send_signal(signal.SIGCONT)


def run_on(daemon, words):
    environment = daemon.env | {"CORTEX_SUPERVISOR_CONFIG": str(daemon.config)}
    return on_a_terminal(COMMAND, *words.split(), env=environment, cwd=daemon.home)


@pytest.mark.slow
def test_every_command_that_waits_for_the_daemon_says_so(frozen):
    for words, doing in WAITS_FOR_THE_DAEMON.items():
        with run_on(frozen, words) as (terminal, _):
            terminal.wait_for(line_for(doing))


def test_the_line_is_wiped_before_the_result(frozen):
    with run_on(frozen, "healthcheck --expected-status healthy --wait 60") as (terminal, process):
        terminal.wait_for(r"\((?![01] )\d+ s\)")  # The line moves though the command is blocked.
        frozen.process.send_signal(signal.SIGCONT)
        assert terminal.final_lines() == ["healthy", ""]
        assert process.wait() == 0


def test_the_line_is_wiped_on_an_interrupt(frozen):
    with run_on(frozen, "healthcheck --wait 60") as (terminal, process):
        terminal.wait_for(line_for("Waiting for the check to pass"))
        process.send_signal(signal.SIGINT)
        assert terminal.final_lines() == ["", "Aborted!", ""]


def test_a_pipe_gets_no_progress(frozen):
    done = frozen.run("healthcheck", "--wait", "1")
    assert (done.returncode, done.stderr) == (1, "")


@pytest.mark.parametrize(("command", "doing"), [("import", "Reading"), ("restore", "Checking the file")])
def test_the_step_that_reads_a_file_has_ended_before_the_question(make_daemon, command, doing):
    daemon = start(make_daemon())
    Client(daemon.http, "agent").create("one")
    assert daemon.run({"import": "export", "restore": "backup"}[command], daemon.home / "file.gz").returncode == 0
    daemon.stop()
    content = gzip.decompress((daemon.home / "file.gz").read_bytes())
    if command == "import":  # More than is read ahead of the first line.
        content += b"\n" * 12_000_000
    empty = start(make_daemon())
    os.mkfifo(empty.home / "slow")
    with run_on(empty, f"{command} slow") as (terminal, process):
        with (empty.home / "slow").open("wb") as slow:
            slow.write(content)
            slow.flush()
            terminal.wait_for(rf"\r{doing}[.:]")
        terminal.wait_for("Go ahead")
        empty.process.send_signal(signal.SIGSTOP)
        terminal.type("y\n")
        terminal.wait_for(line_for("Writing"))
        empty.process.send_signal(signal.SIGCONT)
        lines = terminal.final_lines()
        assert process.wait() == 0
    assert lines[0] == "To add: 1 triple." and lines[2:4] == ["Go ahead? [y/N]: y", "Done."]
    assert doing not in terminal.sent.partition("To add")[2]


def test_it_shows_how_far_the_work_is_and_gives_way_to_what_is_said():
    program = """
import sys
from cortex_supervisor.cli.terminal import Progress, say
with Progress("Quick"):
    pass
with Progress("Working") as progress:
    progress.show(1234)
    sys.stdin.read(1)
    say("a note", err=True)
    progress.show(1, 4)
    sys.stdin.read(2)
"""
    with on_a_terminal(sys.executable, "-c", program) as (terminal, _):
        terminal.wait_for(r"\rWorking: 1,234 \(")
        terminal.type("\n")
        terminal.wait_for(r"\rWorking: 25% \(")
        terminal.type("\n\n")
        lines = terminal.final_lines()
    assert "a note" in lines and lines[-1] == "" and "Quick" not in terminal.sent
