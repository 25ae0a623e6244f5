"""The Model Context Protocol as it is on the wire. Nothing here needs an MCP library."""
