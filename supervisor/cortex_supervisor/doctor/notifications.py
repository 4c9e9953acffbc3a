"""The trial that `doctor --notify` sends."""

import asyncio
from collections.abc import Iterator

from cortex_supervisor.admin.notifications import encode, name_of, send
from cortex_supervisor.doctor.findings import Finding, Installation, fault, ok
from cortex_supervisor.policy.alarm import Notice
from cortex_supervisor.upstream.pool import authority

_TRIAL = Notice("trial", "This is a trial from `cortex-supervisor doctor --notify`. Notifications will arrive here.")
_HINTS = {
    "HTTP 3": "Redirects are not followed, so give the final URL.",
    "no such file": "A bare name is looked up on PATH, and a relative path starts at the settings file's folder.",
}


def send_trial(installation: Installation) -> Iterator[Finding]:
    settings, status = installation.settings, installation.status
    if not settings.supervisor.notify:
        mend = "Add a { url } or a { command } to supervisor.notify."
        yield fault("notify_unset", "There is nobody to send a trial to.", mend)
    if status:
        document = encode(_TRIAL, status["status"], status["url"])
    else:  # As `healthcheck` judges a daemon that does not run.
        document = encode(_TRIAL, "unhealthy", f"http://{authority(settings.cortex.host, settings.cortex.port)}")
    for number, target in enumerate(settings.supervisor.notify):
        if error := asyncio.run(send(target, document, settings)):
            hint = next((f" {hint}" for start, hint in _HINTS.items() if error.startswith(start)), "")
            mend = f"Check supervisor.notify[{number}].{hint}"
            yield fault("notify_failed", f"The trial did not reach {name_of(target)}: {error}.", mend)
        else:
            yield ok(f"The trial was taken by {name_of(target)}.")
