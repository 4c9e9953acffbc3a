"""What an examination looks at, and what it reports."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from cortex_supervisor.client import Status
from cortex_supervisor.layout import Layout
from cortex_supervisor.ownership.ports import Occupant
from cortex_supervisor.settings.models import Settings


class Finding(NamedTuple):
    level: Literal["ok", "warning", "fault"]
    code: str
    message: str
    mend: str | None = None


def ok(message: str) -> Finding:
    return Finding("ok", "ok", message)


def warning(code: str, message: str, mend: str) -> Finding:
    """Worth knowing, but the supervisor copes."""
    return Finding("warning", code, message, mend)


def fault(code: str, message: str, mend: str) -> Finding:
    return Finding("fault", code, message, mend)


class Occupants(NamedTuple):
    main: Occupant
    upstream: Occupant
    spare: Occupant

    @property
    def has_cortex(self) -> bool:
        return Occupant.CORTEX in (self.main, self.upstream)


@dataclass(frozen=True)
class Installation:
    settings: Settings
    layout: Layout
    occupants: Occupants
    status: Status | None
    """The running daemon's, if there is one and it answers."""
