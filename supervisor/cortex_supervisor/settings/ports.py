"""Ports that are not set follow `cortex.port`, so that changing that one keeps two daemons apart."""

from typing import TypeVar

from cortex_supervisor.settings.models import Section, Settings

SectionT = TypeVar("SectionT", bound=Section)

_FOLLOWED = range(1024, 65_531)
"""Below this the next ports need privileges, and above it there are too few."""


def with_following_ports(settings: Settings) -> Settings:
    cortex, supervisor = settings.cortex, settings.supervisor
    base = cortex.port if cortex.port in _FOLLOWED else 20_000 + cortex.port % 10_000
    taken = {getattr(supervisor, name) for name in {"upstream_port", "spare_port"} & supervisor.model_fields_set}
    # With autoStart off, upstreamPort is where somebody else's Cortex listens, and that has not moved.
    if cortex.auto_start:
        supervisor = _defaulting(supervisor, "upstream_port", _first_free(base + 2, taken))
    supervisor = _defaulting(supervisor, "spare_port", _first_free(base + 3, {supervisor.upstream_port}))
    cortex = cortex.model_copy(update={"p2p": _defaulting(cortex.p2p, "port", base + 1)})
    return settings.model_copy(update={"cortex": cortex, "supervisor": supervisor})


def may_move_upstream(settings: Settings) -> bool:
    """Whether our child may be given any free port if its own is taken."""
    return settings.cortex.auto_start and "upstream_port" not in settings.supervisor.model_fields_set


def _first_free(port: int, taken: set[int]) -> int:
    return port + 1 if port in taken else port


def _defaulting(section: SectionT, name: str, value: int) -> SectionT:
    """The key still counts as not set."""
    if name in section.model_fields_set:
        return section
    return section.model_construct(set(section.model_fields_set), **dict(section) | {name: value})
