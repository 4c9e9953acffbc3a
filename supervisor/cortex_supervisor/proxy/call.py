"""One client's request, and what has become of it so far."""

from collections.abc import Callable
from dataclasses import dataclass

from cortex_supervisor.cortex.messages import Answer
from cortex_supervisor.cortex.protected import names_any
from cortex_supervisor.journal.operations import Operation
from cortex_supervisor.policy.retry import Retries
from cortex_supervisor.settings.models import Settings
from cortex_supervisor.waiting import Hold


@dataclass(slots=True)
class Client:
    has_left: Callable[[], bool]
    remote: str | None = None
    """Its address, if it is on another host."""
    takes_fallbacks: bool = True


@dataclass(slots=True)
class Call:
    operation: Operation
    client: Client
    settings: Settings
    hold: Hold
    retries: Retries
    last_fault: Answer | None = None
    """The latest 5xx or 429 that Cortex gave it."""
    problem: str = ""
    unsettled: bool = False
    """It may have landed, and there is no way to find out."""

    @property
    def wants_the_truth(self) -> bool:
        """Whether an empty, queued or stale answer could mislead this caller."""
        protected = self.settings.supervisor.protected_names
        return not self.client.takes_fallbacks or names_any(self.operation.request, protected)
