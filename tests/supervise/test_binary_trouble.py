"""A binary that is missing or cannot be run: the cause is named, and a mended one is tried at once."""

import shlex

import pytest

from tests.support.api import stored_triples
from tests.support.binaries import real_cortex
from tests.support.recovery import create

LOADER = "aingle-cortex: /lib/libc.so.6: version `GLIBC_2.99' not found (required by aingle-cortex)"


def wait_for_reason(daemon, text):
    daemon.wait_for(lambda status: any(text in reason["message"] for reason in status["reasons"]), text)


def write_script(daemon, script, mode=0o755):
    draft = daemon.home / "draft"
    draft.write_text(f"#!/bin/sh\n{script}\n")
    draft.chmod(mode)
    daemon.binary.parent.mkdir(exist_ok=True)
    draft.replace(daemon.binary)


@pytest.mark.slow
def test_each_cause_is_named_and_a_mended_binary_does_not_wait_out_the_failed_state(make_daemon):
    daemon = make_daemon(False, supervisor={"restart": {"maxAttempts": 0, "retryFailedMs": 3_600_000}})
    write_script(daemon, f"echo {shlex.quote(LOADER)} >&2; exit 1", mode=0o644)
    wait_for_reason(daemon.start("absent"), f"is not executable; run `chmod +x {daemon.binary}`")
    daemon.binary.chmod(0o755)
    wait_for_reason(daemon, LOADER)
    assert LOADER in daemon.run("update", daemon.binary).stderr

    write_script(daemon, 'echo aingle-cortex 0.9.1; [ "$1" = --version ]')
    wait_for_reason(daemon, "restart attempts are used up")
    daemon.install()
    daemon.wait_for_state("running")


@pytest.mark.slow
def test_when_the_binary_is_gone_the_copy_that_last_ran_is_offered_and_that_advice_works(make_daemon):
    daemon = make_daemon(real_cortex()).start()
    create(daemon.http, "a")
    daemon.stop()
    daemon.binary.unlink()
    advice = f"`cortex-supervisor update {daemon.layout.proven_binary}`"
    wait_for_reason(daemon.start("absent"), advice)
    assert advice in daemon.run("doctor").stdout
    assert daemon.run("update", daemon.layout.proven_binary).returncode == 0
    assert stored_triples(daemon.http) == ["a"]
