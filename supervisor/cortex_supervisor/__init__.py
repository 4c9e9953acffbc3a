"""Keeps a Cortex server alive, and its clients working and their writes safe when it is not."""

__version__ = "0.1.0"
