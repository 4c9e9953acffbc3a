"""Which subjects each queued batch has, so that a look-up need not read the batches to find out."""

from collections import deque
from collections.abc import Iterable
from typing import Any, cast

from cortex_supervisor.cortex.messages import Answer, Request
from cortex_supervisor.cortex.receipts import as_queued, receipt
from cortex_supervisor.cortex.routes import Route
from cortex_supervisor.cortex.triples import bare


class BatchSubjects:
    """Keeps a hash of each subject until the archive has the batch. A false match only makes a look-up wait."""

    def __init__(self) -> None:
        self._batches: deque[tuple[int, int, bytes]] = deque()

    def add(self, number: int, seq: int, hashes: bytes) -> None:
        self._batches.append((number, seq, hashes))

    def drop_up_to(self, number: int) -> None:
        while self._batches and self._batches[0][0] <= number:
            self._batches.popleft()

    def divide(self, subject: str) -> tuple[int, list[int]]:
        """The number of the latest batch that has this subject, and the sequence numbers of all the batches."""
        wanted = hashes_of([subject])
        latest = next((number for number, _, hashes in reversed(self._batches) if wanted in hashes), 0)
        return latest, [seq for _, seq, _ in self._batches]


def hashes_of(subjects: Iterable[str]) -> bytes:
    return b"".join([hash(subject).to_bytes(8, signed=True) for subject in set(subjects)])


def queued_with_subjects(route: Route, request: Request, memory_id: str) -> tuple[Answer, bytes]:
    """The answer to a write that is queued, and the hashes of its subjects if it is a batch. It is parsed once."""
    document = receipt(route, request, memory_id)
    triples = cast(list[Any], document.get("inserted", ()))
    return as_queued(document), hashes_of(bare(each["subject"]) for each in triples)
