"""Measures the supervisor against its peers, on loopback. docs/performance.md has the method."""


class BenchError(Exception):
    """A measure cannot be taken, or what it measured is not what it claims."""
