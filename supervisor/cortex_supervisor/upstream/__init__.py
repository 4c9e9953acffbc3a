"""Talking to one Cortex: connections, the pool, lanes, and the one function that makes an attempt."""
