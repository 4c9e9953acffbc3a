"""Telling a loss from somebody's change, by Cortex's history of actions. No I/O."""

from dataclasses import dataclass
from enum import Enum, auto


class Lineage(Enum):
    SAME = auto()
    """Its tips are those that we last noted."""
    MOVED_ON = auto()
    """It has those actions, and later ones."""
    BROKEN = auto()
    """It lacks one, so it is an older or another graph."""


class Missing(Enum):
    """What it means that Cortex lacks a triple that the archive holds."""

    LOST = auto()
    DELETED = auto()
    ASK = auto()
    """Deleted if Cortex's history says so, and otherwise lost."""


@dataclass(frozen=True)
class Evidence:
    lineage: Lineage
    is_telling: bool = True
    """False if the tips noted are none, or the first, which every new graph has."""
    watched: bool = False
    """We have run Cortex since, so nobody else has."""
    clean_stop: bool = False
    noted_at: float = 0.0
    """The time of the latest of the tips noted. Every delete that the archive has taken in is older."""
    unknown_effect: bool = False
    """A write that may have changed any triple has not been taken into the archive."""

    @property
    def needs_a_listing(self) -> bool:
        """Even if the count of triples is right."""
        others_wrote = self.lineage is Lineage.MOVED_ON and not self.watched
        return self.lineage is Lineage.BROKEN or self.unknown_effect or others_wrote

    @property
    def missing(self) -> Missing:
        if self.lineage is Lineage.BROKEN:
            return Missing.LOST
        if self.is_telling and (self.unknown_effect or (self.clean_stop and self.lineage is Lineage.MOVED_ON)):
            return Missing.DELETED
        return Missing.ASK if self.is_telling or self.lineage is Lineage.MOVED_ON else Missing.LOST
