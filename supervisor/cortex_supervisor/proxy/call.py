"""One client's request, and what has become of it so far."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from cortex_supervisor.archive.reads import Reads
from cortex_supervisor.cortex.empty import has_substitute
from cortex_supervisor.cortex.lookups import is_about_one_thing
from cortex_supervisor.cortex.messages import Answer
from cortex_supervisor.cortex.protected import names_any
from cortex_supervisor.cortex.routes import Kind
from cortex_supervisor.journal.operations import Operation
from cortex_supervisor.policy.budget import Share
from cortex_supervisor.policy.retry import Retries
from cortex_supervisor.policy.silence import TICK, Silence
from cortex_supervisor.settings.models import Settings
from cortex_supervisor.waiting import Hold

ARCHIVE_AFTER = 0.25
"""The longest that a read waits for Cortex if the archive can answer it."""


@dataclass(slots=True)
class Client:
    has_left: Callable[[], bool]
    share: Share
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
    started: float
    reads: Reads | None
    """None once the archive has been asked in vain."""
    is_protected: bool | None = None
    """Worked out when it is first needed, unless the request is too large for the event loop to read."""
    deadline: float = math.inf
    """For Cortex's part. Only the dialect sets one."""
    last_fault: Answer | None = None
    """The latest 5xx or 429 that Cortex gave it."""
    problem: str = ""
    archive_problem: str = ""
    """Why the archive did not give an answer that it has."""
    unsettled: bool = False
    """It may have landed, and there is no way to find out."""
    held_seconds: float = 0.0
    attempt_seconds: float = 0.0
    attempts: int = 0
    was_held: bool = False
    """It has waited because Cortex was away or silent."""
    is_spent: bool = False
    """It has had all the attempts that it may have."""
    is_crowded_out: bool = False
    """Cortex is there, and other requests are in the way. So "nothing" would be no answer."""
    _is_in_archive: bool = False

    @property
    def wants_the_truth(self) -> bool:
        """Whether an empty, queued or stale answer could mislead this caller."""
        if self.is_protected is None:
            self.is_protected = names_any(self.operation.request, self.settings.supervisor.protected_names)
        return self.is_protected or not self.client.takes_fallbacks

    @property
    def is_in_archive(self) -> bool:
        if self.reads is not None and not self._is_in_archive:  # It may become able to, while the request waits.
            route, request = self.operation.route, self.operation.request
            self._is_in_archive = self.reads.can_answer(route, request) and not self.wants_the_truth
        return self.reads is not None and self._is_in_archive

    @property
    def has_fallback(self) -> bool:
        operation = self.operation
        return self.is_in_archive or (
            (operation.can_be_queued or has_substitute(operation.route)) and not self.wants_the_truth
        )

    @property
    def was_throttled(self) -> bool:
        return self.last_fault is not None and self.last_fault.status == 429

    @property
    def in_dialect(self) -> bool:
        return self.settings.supervisor.dialect == "mayros"

    @property
    def time_left(self) -> float:
        """Until it should have its fallback."""
        end = min(self.deadline, self.started + ARCHIVE_AFTER) if self.is_in_archive else self.deadline
        return end - time.monotonic()

    # What a connection asks of the one that it receives an answer for.

    def has_room_for(self, size: int) -> bool:
        if self.operation.route.kind is Kind.READ:
            return self.client.share.take(size)
        self.client.share.resize(size)  # It has taken effect, so its client must be told.
        return True

    def is_futile(self, silence: Silence) -> bool:
        """A search that takes Cortex long would take the archive longer, so that is left to one that answers."""
        route, request = self.operation.route, self.operation.request
        if silence.is_certain:
            return route.repeatable and self.has_fallback
        return (
            time.monotonic() + 2 * TICK >= self.started + ARCHIVE_AFTER
            and self.is_in_archive
            and (silence.is_suspected or is_about_one_thing(route, request))
        )
