"""Keeps a Cortex running: its phases, the child, its health, and moving to another binary."""
