"""Tells what a memory of Mayros's says from the form in which Mayros stores it. No I/O.

Each is a subject `NAMESPACE:memory:UUID`. One triple has its text, and five or more have its category, source and such.
"""

import re
from typing import Any

_SUBJECT = re.compile(r"([^:]+:memory:)[0-9a-f-]{36}")
_FORM_IN_QUERY = re.compile(r"[^:\s]+:memory:(?=[0-9a-f-]{36})")
_BOOKKEEPING = ("category", "importance", "createdAt", "source", "ownedBy", "relatedTo")


def without_form(fields: dict[str, Any]) -> tuple[dict[str, Any], bool]:
    """Such a triple less the words that all of them have, and whether it is bookkeeping. Others stay as they are."""
    found = _SUBJECT.fullmatch(fields.get("subject", ""))
    if not (found and fields["predicate"].startswith(form := found[1])):
        return fields, False
    name, value = fields["predicate"].removeprefix(form), fields["object"]
    if isinstance(value, dict):
        value = value["node"].removeprefix(form).removeprefix(form.removesuffix("memory:"))
    said = {"subject": found[0].removeprefix(form), "predicate": None if name == "text" else name, "object": value}
    return said, name in _BOOKKEEPING


def query_without_form(text: str) -> str:
    """So that a subject that is pasted whole finds its own triples, and not whatever mentions memory."""
    return _FORM_IN_QUERY.sub("", text)
