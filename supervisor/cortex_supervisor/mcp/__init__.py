"""A memory for MCP clients, kept in Cortex. It is an HTTP client of the daemon, and only `server` needs the SDK."""
