"""What an attached Cortex may have taken with it. Nothing is resent to one, so the owner has to be told."""

from cortex_supervisor.incidents import Incident
from cortex_supervisor.supervise.supervisor import Supervisor
from cortex_supervisor.words import counted

_NO_COPY = "It had other data than the archive, so there is no copy here. Check that Cortex, and write them again."
_PUT_BACK = (
    "The archive has them, and puts them back once the supervisor runs Cortex itself. For that, leave the other "
    "Cortex stopped and cortex.autoStart on."
)


class AttachedWrites:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._first_write = 0
        losses = [incident for incident in supervisor.incidents.recent if incident["kind"] == "loss"]
        self._awaits_our_child = bool(losses) and losses[-1]["message"].endswith(_PUT_BACK)

    def hear(self, incident: Incident) -> None:
        journal = self._supervisor.journal
        if incident["kind"] == "attach":
            self._first_write = journal.database.next_seq - journal.pending
        elif (
            incident["kind"] == "detach"
            and (writes := journal.database.next_seq - journal.pending - self._first_write) > 0
        ):
            remedy = self._remedy()
            self._awaits_our_child = remedy == _PUT_BACK
            message = (
                f"The attached Cortex was sent {counted(writes, 'write')}. Unless it was stopped cleanly, it has lost "
                f"its latest triples and every memory that it had not saved. {remedy}"
            )
            self._supervisor.incidents.record("loss", message, bad=True)

    def look(self) -> None:
        pool = self._supervisor.view.pool
        if self._awaits_our_child and pool and pool.recoverable and pool is self._supervisor.journal.caught_up_with:
            self._awaits_our_child = False
            self._supervisor.incidents.record("loss", "Our own Cortex now has all that was written through the proxy.")

    def _remedy(self) -> str:
        archive = self._supervisor.archive
        if archive.detached:
            return _NO_COPY
        if archive.facts.get("origin") == "folder":
            return _PUT_BACK
        return (
            "The archive has them. When the supervisor runs Cortex itself, it moves that archive into "
            f"{self._supervisor.layout.set_aside}, and `cortex-supervisor restore FILE` brings its contents back."
        )
