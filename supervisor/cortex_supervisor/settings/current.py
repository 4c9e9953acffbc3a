"""The settings in force. A reload replaces them here, so read them at each use."""

from dataclasses import dataclass, field
from pathlib import Path

from cortex_supervisor.settings.models import Settings


def may_move_upstream(settings: Settings) -> bool:
    """Whether our child may be given any free port if its own is taken."""
    return settings.cortex.auto_start and "upstream_port" not in settings.supervisor.model_fields_set


@dataclass(slots=True)
class Current:
    settings: Settings
    secrets_dir: Path
    moved_upstream_port: int | None = None
    """Where our child listens if `upstreamPort` is not set, and its default was taken."""
    peer_addresses: dict[str, str] = field(default_factory=dict)

    def for_child(self) -> Settings:
        """The settings, with what has been found out since they were read."""
        cortex, supervisor = self.settings.cortex, self.settings.supervisor
        peers = tuple(self.peer_addresses.get(peer, peer) for peer in cortex.p2p.manual_peers)
        cortex = cortex.model_copy(update={"p2p": cortex.p2p.model_copy(update={"manual_peers": peers})})
        supervisor = supervisor.model_copy(
            update={"upstream_port": self.moved_upstream_port or supervisor.upstream_port}
        )
        return self.settings.model_copy(update={"cortex": cortex, "supervisor": supervisor})
