"""What an attached Cortex may have taken with it. Nothing is resent to one, so the owner has to be told."""

import time
from contextlib import suppress

from cortex_supervisor.admin.advice import PUT_BACK
from cortex_supervisor.admin.last_run import Exposed
from cortex_supervisor.incidents import Incident
from cortex_supervisor.policy.verdict import Phase
from cortex_supervisor.supervise.supervisor import Supervisor
from cortex_supervisor.update.binaries import signature
from cortex_supervisor.words import counted

_NO_COPY = "It had other data than the archive, so there is no copy here. Check that Cortex, and write them again."
_RELEASE_SECONDS = 2.0
"""Time for Mayros to remove its lock after a stop."""


class AttachedWrites:
    def __init__(self, supervisor: Supervisor, inherited: Exposed) -> None:
        self._supervisor = supervisor
        self._inherited = inherited
        self._taken_before: int | None = None
        """None while no Cortex is attached."""
        losses = [incident for incident in supervisor.incidents.recent if incident["kind"] == "loss"]
        self._awaits_our_child = bool(losses) and losses[-1]["message"].endswith(PUT_BACK)

    @property
    def exposed(self) -> Exposed:
        if self._taken_before is None:
            return self._inherited
        writes = self._inherited.writes + max(0, self._taken() - self._taken_before)
        return Exposed(writes=writes, remedy=self._remedy())

    def hear(self, incident: Incident) -> None:
        if incident["kind"] == "attach":
            self._taken_before = self._taken()
        elif incident["kind"] == "detach":
            self._note_loss()

    def look(self) -> None:
        view = self._supervisor.view
        if self._inherited.writes and self._taken_before is None and view.phase is not Phase.STARTING:
            self._note_loss()  # It went while no daemon ran.
        pool = view.pool
        if self._awaits_our_child and pool and pool.recoverable and pool is self._supervisor.journal.caught_up_with:
            self._awaits_our_child = False
            self._supervisor.incidents.record("loss", "Our own Cortex now has all that was written through the proxy.")

    def _taken(self) -> int:
        return sum(queue.taken for queue in self._supervisor.journal.queues)

    def _note_loss(self) -> None:
        lost, self._inherited, self._taken_before = self.exposed, Exposed(), None
        if lost.writes:
            self._awaits_our_child = lost.remedy == PUT_BACK
            message = (
                f"The attached Cortex was sent {counted(lost.writes, 'write')}. Unless it was stopped cleanly, it has "
                f"lost its latest triples and every memory that it had not saved. {lost.remedy}"
            )
            self._supervisor.incidents.record("loss", message, bad=True)

    def _remedy(self) -> str:
        archive = self._supervisor.archive
        if archive.detached:
            return _NO_COPY
        if archive.facts.get("origin") == "folder":
            return PUT_BACK
        return (
            "The archive has them. When the supervisor runs Cortex itself, it moves that archive into "
            f"{self._supervisor.layout.set_aside}, and `cortex-supervisor restore FILE` brings its contents back."
        )


class AttachedCrashes:
    """Mayros keeps its lock across a crash of its Cortex, and removes it after a stop. That tells the two apart."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._lock: object = None
        self._gone: list[tuple[float, object]] = []
        """When each Cortex went, and the lock that it had run under."""

    def hear(self, incident: Incident) -> None:
        if incident["kind"] == "attach":
            self._lock = signature(self._supervisor.layout.lock)
        elif incident["kind"] == "detach":
            self._gone.append((time.monotonic(), self._lock))

    def look(self) -> None:
        supervisor = self._supervisor
        while self._gone and time.monotonic() - self._gone[0][0] >= _RELEASE_SECONDS:
            _, lock = self._gone.pop(0)
            with suppress(OSError):
                if lock == signature(supervisor.layout.lock) and (holder := supervisor.ownership.lock.read().holder):
                    message = (
                        f"The Cortex that {holder} runs has crashed or hung. Of what clients sent straight to it, its "
                        "latest triples and every memory that it had not saved may be lost, with no copy here. If that "
                        "is Mayros, run `cortex-supervisor setup mayros` and restart it, so that its writes are kept."
                    )
                    supervisor.incidents.record("loss", message, bad=True)
