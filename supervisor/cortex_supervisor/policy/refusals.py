"""Notices a client whose writes are refused again and again. Such a client often tells nobody."""

from typing import NamedTuple

from cortex_supervisor.policy.clock import Clock

IN_A_ROW = 5
REMEMBERED_SECONDS = 300.0
_MOST = 64
_FOR_THE_BODY = (400, 413, 415, 422)


class Streak(NamedTuple):
    client: str
    route: str
    status: int
    length: int
    last_at: float


class Refusals:
    def __init__(self, clock: Clock) -> None:
        self.streaks: dict[tuple[str, str], Streak] = {}
        self._clock = clock

    def note(self, client: str, route: str, status: int) -> None:
        """Of any write. One that is taken ends its client's streak on that route."""
        if status < 400:
            self.streaks.pop((client, route), None)
        elif status in _FOR_THE_BODY:
            self._forget_old_ones()
            before = self.streaks.pop((client, route), None)
            length = before.length + 1 if before and before.status == status else 1
            self.streaks[client, route] = Streak(client, route, status, length, self._clock())
            if len(self.streaks) > _MOST:
                del self.streaks[next(iter(self.streaks))]

    def lasting(self) -> list[Streak]:
        self._forget_old_ones()
        return [streak for streak in self.streaks.values() if streak.length >= IN_A_ROW]

    def _forget_old_ones(self) -> None:
        since = self._clock() - REMEMBERED_SECONDS
        self.streaks = {key: streak for key, streak in self.streaks.items() if streak.last_at > since}
