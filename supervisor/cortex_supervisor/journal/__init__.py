"""The durable record of writes, and its delivery."""
