"""Decisions with no I/O, given a clock."""
