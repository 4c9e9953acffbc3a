"""The key that unlocks history and undo on the page, and nothing else. It lasts as long as the daemon.

A browser is started with its address on a command line, which others can read. So that address has a ticket in place
of the key: it can be exchanged for the key once, and only for a short time.
"""

import hmac
import secrets

from cortex_supervisor.policy.clock import Clock

TICKET_SECONDS = 120.0


class Key:
    def __init__(self, clock: Clock) -> None:
        self.secret = secrets.token_urlsafe(24)
        self._clock = clock
        self._tickets: dict[str, float] = {}

    def fits(self, given: str) -> bool:
        return hmac.compare_digest(given.encode(), self.secret.encode())

    def issue_ticket(self) -> str:
        now, ticket = self._clock(), secrets.token_urlsafe(24)
        self._tickets = {each: until for each, until in self._tickets.items() if until > now}
        self._tickets[ticket] = now + TICKET_SECONDS
        return ticket

    def admits(self, given: str) -> bool:
        """Whether it is the key or a ticket, which this uses up."""
        return self.fits(given) or (given in self._tickets and self._tickets.pop(given) > self._clock())
