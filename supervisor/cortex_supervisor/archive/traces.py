"""Which of the archive's triples belong to a trace, as SQL about a row of `entries`.

Cortex keeps a trace as triples whose subject and predicate both begin with `NAMESPACE:event:`. Every trace has a type,
a timestamp and a link to an agent. It takes all three to count as one, so a calendar's event is none.
"""

# The JSON text of `NAMESPACE:event:`, without the closing quotation mark.
_PREFIX = "substr(predicate, 1, instr(predicate, ':event:') + 6)"
TYPED_PREFIX = "substr(typed.predicate, 1, length(typed.predicate) - 5)"
# The columns are renamed, so that a plain `subject` or `predicate` still means that of the outer row. The limit keeps
# a subject with very many triples from taking quadratic time.
_SIBLINGS = """(SELECT says, value FROM (
        SELECT subject AS about, predicate AS says, content AS value FROM entries WHERE store = 'triples' AND live
    ) WHERE about = subject LIMIT 100)"""
_MARKS = {"type": "", "timestamp": "", "agent": """AND value GLOB '{"node":*'"""}


def _has_every_mark(prefix: str) -> str:
    return " AND ".join(
        f"""EXISTS (SELECT 1 FROM {_SIBLINGS} WHERE says = {prefix} || '{name}"' {more})"""
        for name, more in _MARKS.items()
    )


IS_NAMED_AS_TRACE = f"store = 'triples' AND instr(predicate, ':event:') AND instr(subject, {_PREFIX}) = 1"
"""The quick half of the test, and all that can be said of a deleted triple. It may order a list, but not filter one."""

IS_TRACE = f"{IS_NAMED_AS_TRACE} AND {_has_every_mark(_PREFIX)}"

TRACES = f"""FROM entries AS typed WHERE +store = 'triples' AND live
    AND predicate GLOB '*:event:type"' AND instr(subject, {TYPED_PREFIX}) = 1 AND {_has_every_mark(TYPED_PREFIX)}"""
"""A row for each trace: the triple that gives its type."""


def is_mark(predicate: str) -> str:
    """Whether a change to a triple with that predicate can change `IS_TRACE` for the others of its subject."""
    return " OR ".join(f"""{predicate} GLOB '*:event:{name}"'""" for name in _MARKS)
