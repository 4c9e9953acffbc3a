"""Strikes a real Cortex and its supervisor under load, and checks that what was acknowledged is what is stored.

Run it with `make chaos` or `python -m tests.chaos --help`.
"""
