"""All that we know about Cortex: its routes, bodies, command line, files and connections."""
