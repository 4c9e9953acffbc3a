"""All that we know about Cortex: its routes, bodies, command line and files. No connections and no shared state."""
