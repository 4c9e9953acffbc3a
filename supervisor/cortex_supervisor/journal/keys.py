"""What became of each write that came with an `Idempotency-Key`.

A key's row is committed together with its write's, so no kill leaves one without the other.
"""

import time
from typing import NamedTuple

from cortex_supervisor.cortex.messages import Answer, Key
from cortex_supervisor.journal.file import JournalFile

KEPT_SECONDS = 86_400
MOST_KEYS = 100_000
_TIDY_EVERY = 100


class Use(NamedTuple):
    """The first request with a key."""

    fingerprint: str
    at: float
    seq: int | None
    """Of its write, if the journal has taken that on."""
    id: str
    """Of the memory that it makes. For proofs, see `LostProofs.likeness`."""
    status: int | None
    """None until it has had an answer that is final."""
    fallback: str | None
    body: str | None
    """None where the answer must be made again from the request."""


class Keys:
    def __init__(self, file: JournalFile) -> None:
        self.busy = dict[str, int]()
        """For each key, how many are at work on its request: its client's handler, and an attempt that runs late."""
        self._file = file
        self._finished = 0

    async def find(self, key: Key) -> Use | None:
        await self._file.settle()
        row = await self._file.find_key(key.digest, since=time.time() - KEPT_SECONDS)
        return Use(*row) if row else None

    def finish(self, key: Key, answer: Answer, *, with_body: bool = True) -> None:
        body = answer.body.decode(errors="replace") if with_body else None
        self._file.finish_key(key, answer.status, answer.fallback, body)
        if not self._finished % _TIDY_EVERY:
            self._file.expire_keys(time.time() - KEPT_SECONDS, MOST_KEYS)
        self._finished += 1

    def forget_answers(self) -> None:
        """Those that repeat what was stored."""
        self._file.blank_echoes()

    def hold(self, key: Key) -> None:
        self.busy[key.digest] = self.busy.get(key.digest, 0) + 1

    def release(self, key: Key) -> None:
        self.busy[key.digest] -= 1
        if not self.busy[key.digest]:
            del self.busy[key.digest]
