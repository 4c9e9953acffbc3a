"""`healthcheck`: the verdict as an exit code, for Docker and for scripts."""

import sys
import time
from pathlib import Path
from typing import NamedTuple, get_args

import click

from cortex_supervisor import client
from cortex_supervisor.cli.common import SECONDS, config_option, examples, json_option, parse_url
from cortex_supervisor.cli.terminal import Progress, printable, report
from cortex_supervisor.errors import ConfigurationError, SupervisorError

_VERDICTS: tuple[str, ...] = get_args(client.Verdict)
_POLL = 0.2


class _Finding(NamedTuple):
    status: str | None
    """None if there was no answer, or no verdict in it."""
    reasons: list[str]


def _parse_set(_context: click.Context, _option: click.Parameter, values: tuple[str, ...]) -> set[str]:
    expected = set(",".join(values).lower().replace(",", " ").split())
    if unknown := sorted(expected.difference(_VERDICTS)):
        raise click.BadParameter(f"{unknown[0]!r} is no status; expected some of {','.join(_VERDICTS)}")
    if not expected:
        raise click.BadParameter(f"the set is empty, so nothing could pass; expected some of {','.join(_VERDICTS)}")
    return expected


@click.command(
    epilog=examples(
        "healthcheck",
        "healthcheck --expected-status healthy --wait 30",
        "healthcheck --url http://127.0.0.1:19090/health",
    )
)
@config_option
@click.option(
    "--expected-status",
    "expected",
    multiple=True,
    default=["healthy,degraded"],
    callback=_parse_set,
    metavar="A,B",
    help="The verdicts that pass, of healthy, degraded and unhealthy. Default: healthy,degraded.",
)
@click.option("--wait", type=SECONDS, default=0, help="Keep asking for this long, until the check passes.")
@click.option("--url", callback=parse_url, metavar="URL", help="Ask any service that reports a JSON status.")
@json_option
def healthcheck(config: Path | None, expected: set[str], wait: float, url: str | None, as_json: bool) -> None:
    """Exit 0 if the verdict is an expected one, else 1.

    No answer within 5 s and an unknown status fail, and so does a mistake in the options: the exit code is never 2,
    which Docker reserves. With --url, the status in the body counts and the HTTP status does not.
    """
    with Progress("Waiting for the check to pass" if wait else "Waiting for an answer"):
        found = _last_finding(config, url, expected, wait)
    passed = found.status in expected
    text = ": ".join(filter(None, [found.status, " ".join(found.reasons)]))
    report({"passed": passed, **found._asdict()}, printable(text), as_json=as_json)
    sys.exit(0 if passed else 1)


def _last_finding(config: Path | None, url: str | None, expected: set[str], wait: float) -> _Finding:
    deadline = time.monotonic() + wait
    while True:
        timeout = min(client.TIMEOUT, max(deadline - time.monotonic(), 1)) if wait else client.TIMEOUT
        try:
            found = _ask_service(url, timeout) if url else _ask_daemon(config, timeout)
        except SupervisorError as error:
            found = _Finding(None, [str(error)])
            if isinstance(error, ConfigurationError):
                return found  # Waiting does not mend it.
        if found.status in expected or time.monotonic() >= deadline:
            return found
        time.sleep(_POLL)


def _ask_daemon(config: Path | None, timeout: float) -> _Finding:
    return _read(client.connect(client.layout_of(config), timeout).status, "the daemon's answer")


def _ask_service(url: str, timeout: float) -> _Finding:
    code, answer = client.exchange("GET", url, timeout, headers={"Accept": "application/json"})
    hint = "; does --url lack a path, such as /health?" if code == 404 else ""
    return _read(answer, f"the answer (HTTP {code}{hint})")


def _read(answer: object, source: str) -> _Finding:
    if not isinstance(answer, dict) or not isinstance(status := answer.get("status"), str):
        return _Finding(None, [f"{source} is not a JSON object with a status"])
    if status.lower() not in _VERDICTS:
        return _Finding(None, [f"{source} has the unknown status {status[:40]!r}"])
    reasons = listed if isinstance(listed := answer.get("reasons"), list) else []
    messages = [reason.get("message") if isinstance(reason, dict) else reason for reason in reasons]
    return _Finding(status.lower(), [message for message in messages if isinstance(message, str)])
