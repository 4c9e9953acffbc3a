"""Our own record of what Cortex should hold, and since when."""
