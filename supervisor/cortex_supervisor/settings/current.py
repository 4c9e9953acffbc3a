"""The settings in force. A reload replaces them here, so read them at each use."""

from dataclasses import dataclass, field
from pathlib import Path

from cortex_supervisor.settings.models import Settings


@dataclass(slots=True)
class Current:
    settings: Settings
    secrets_dir: Path
    peer_addresses: dict[str, str] = field(default_factory=dict)
    hides_cortex: bool = field(init=False)
    """Whether `upstreamPort` was unset at start. A reload must not open Cortex's port."""

    def __post_init__(self) -> None:
        self.hides_cortex = "upstream_port" not in self.settings.supervisor.model_fields_set

    @property
    def may_move_upstream(self) -> bool:
        """Whether our child gets an address of our choosing, and not `upstreamPort`."""
        return self.hides_cortex and self.settings.cortex.auto_start

    def for_child(self) -> Settings:
        """The settings, with what has been found out since they were read."""
        cortex = self.settings.cortex
        peers = tuple(self.peer_addresses.get(peer, peer) for peer in cortex.p2p.manual_peers)
        cortex = cortex.model_copy(update={"p2p": cortex.p2p.model_copy(update={"manual_peers": peers})})
        return self.settings.model_copy(update={"cortex": cortex})
