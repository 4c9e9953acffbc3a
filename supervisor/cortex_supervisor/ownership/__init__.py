"""Whose data folder and ports these are: the lock, the listening address, and orphans."""
