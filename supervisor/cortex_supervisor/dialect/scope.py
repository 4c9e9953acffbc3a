"""Whose data and requests the dialect applies to."""

from typing import Literal

from cortex_supervisor.cortex.events import DEFAULT_NAMESPACE
from cortex_supervisor.settings.mayros import Namespaces


class Scope:
    """Mayros's headers are those of any Node program, so it is told from other clients by its names and shapes."""

    def __init__(
        self, setting: Literal["auto", "cortex", "mayros"], named: Namespaces | None = None, *, is_seen: bool = False
    ) -> None:
        """`named` is None if Mayros has no settings file. `is_seen`: one of its names has been stored."""
        self.is_on = setting != "cortex"
        self.is_for_all = setting == "mayros"
        """Every name counts as one of Mayros's."""
        self.is_here = self.is_for_all or (self.is_on and (is_seen or named is not None))
        """Any request may be Mayros's, so what cannot be told by name or shape applies to them all."""
        self.of_traces = (named and named.of_traces) or DEFAULT_NAMESPACE
        namespaces = sorted({DEFAULT_NAMESPACE, *(named.every if named else ())})
        self.prefixes = ("",) if self.is_for_all else tuple(f"{each}:" for each in namespaces if self.is_on)
        self.encoded_prefixes = tuple(prefix.encode() for prefix in self.prefixes)

    def covers(self, name: str | None) -> bool:
        return self.is_for_all or (name is not None and name.startswith(self.prefixes))

    def may_be_in(self, document: bytes) -> bool:
        """Whether it may hold one of Mayros's names."""
        for prefix in self.encoded_prefixes:  # noqa: SIM110 (every request comes here, and `any` is slower)
            if prefix in document:
                return True
        return False
