"""Cortex's rate limit: a token bucket for each source address."""

import time

from cortex_supervisor.standin.messages import Response, answer

PER_MINUTE = 100


class Allowance:
    def __init__(self) -> None:
        self._buckets: dict[str, tuple[float, float]] = {}

    def take(self, source: str) -> dict[str, str] | None:
        """The headers for the answer, or None if this source has no token left."""
        now = time.monotonic()
        tokens, counted_at = self._buckets.get(source, (PER_MINUTE, now))
        tokens = min(PER_MINUTE, tokens + (now - counted_at) * PER_MINUTE / 60)
        if tokens < 1:
            return None
        self._buckets[source] = (tokens - 1, now)
        return {"x-ratelimit-limit": str(PER_MINUTE), "x-ratelimit-remaining": str(int(tokens - 1))}


def too_many_requests() -> Response:
    response = answer({"error": "Rate limit exceeded.", "code": "RATE_LIMIT_EXCEEDED", "retry_after": 1}, 429)
    response.headers |= {"retry-after": "1", "x-ratelimit-remaining": "0"}
    return response
