"""What a comparison with Cortex found, and how a person is told."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from cortex_supervisor.archive.archive import Archive
from cortex_supervisor.cortex.routes import Store
from cortex_supervisor.incidents import Incidents

BEYOND_REPAIR = "not restorable"


@dataclass
class Repairs:
    put_back: int = 0
    deleted_again: int = 0
    beyond_repair: int = 0
    new: int = 0
    """To the archive."""
    deleted: int = 0
    """By somebody else."""

    @property
    def mended(self) -> int:
        return self.put_back + self.deleted_again

    def resent_or_reported(self, store: Store, incidents: Incidents, *, unsaved: int) -> int:
        """A crash takes the writes that Cortex has not saved, and those count as resent. More than that is a loss."""
        resent = self.mended if self.mended <= unsaved else 0
        told = replace(self, put_back=0, deleted_again=0) if resent else self
        told.report(store, incidents, by_others=True)
        return resent

    def report(self, store: Store, incidents: Incidents, *, by_others: bool = False) -> None:
        repairs = {"put back": self.put_back, "deleted again": self.deleted_again, BEYOND_REPAIR: self.beyond_repair}
        if any(repairs.values()):
            incidents.record("repair", f"Cortex's {store} were repaired from the archive: {_told(repairs)}.", bad=True)
        if by_others and (self.new or self.deleted):
            changes = _told({"added": self.new, "deleted": self.deleted})
            incidents.record("archive", f"The archive took in what others did to the {store}: {changes}.")


@contextmanager
def repairing(archive: Archive, store: Store) -> Iterator[None]:
    archive.repairing.add(store)
    try:
        yield
    finally:
        archive.repairing.discard(store)


def _told(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
