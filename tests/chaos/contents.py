"""Reads all that the clients could have put into Cortex."""

import json
from http.client import HTTPException
from typing import NamedTuple

from tests.support import api
from tests.support.net import wait_until

PATIENCE = 60


class Listed(NamedTuple):
    store: str
    name: str
    id: str


def read_contents(http):
    triples = _insist(lambda: http.get(f"{api.TRIPLES}?predicate=test:is&limit=10000000", headers=api.STRICT))
    events = _insist(lambda: http.get(f"{api.EVENTS}?namespace=test&limit=10000000", headers=api.STRICT))
    memories = _insist(lambda: http.post(api.RECALL, {}, headers=api.STRICT))
    proofs = _insist(lambda: http.get(f"{api.PROOFS}?limit=1000", headers=api.STRICT))
    return [
        *(Listed("triple", each["object"], each["id"]) for each in triples["triples"]),
        *(Listed("event", each["id"], each["id"]) for each in events["events"]),
        *(Listed("memory", each["data"], each["id"]) for each in memories),
        *(Listed("proof", each["metadata"]["submitter"], each["id"]) for each in proofs["proofs"]),
    ]


def read_history(lines):
    """A store, a name and whether it was a store, for each line of `history --json`."""
    events = [json.loads(line) for line in lines.splitlines()]
    numbers = [event["change"] for event in events]
    assert numbers == sorted(numbers, reverse=True), "the history is out of order"
    for event in events:
        match event:
            case {"predicate": "test:is", "object": name}:
                yield "triple", name, event["action"] == "stored"
            case {"predicate": "test:event:type", "subject": subject}:
                yield "event", subject.removeprefix("test:event:"), event["action"] == "stored"
            case {"kind": "memory", "data": name} | {"kind": "proof", "metadata": {"submitter": name}}:
                yield event["kind"], name, event["action"] == "stored"


def _insist(read):
    """A breaker may still be open after the last fault."""
    last = None

    def answered():
        nonlocal last
        try:
            last = read()
        except (OSError, HTTPException) as error:
            last = error
            return False
        return last.status == 200

    try:
        wait_until(answered, timeout=PATIENCE, what="a listing")
    except AssertionError:
        raise AssertionError(f"waited {PATIENCE} s for a listing; the last answer was {last}") from None
    return last.json
