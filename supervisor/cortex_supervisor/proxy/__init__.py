"""What clients talk to: forwarding, holding and fallbacks."""
