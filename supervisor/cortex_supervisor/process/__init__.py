"""Cortex as a process: lock, ports, child, health, lifecycle and updates."""
