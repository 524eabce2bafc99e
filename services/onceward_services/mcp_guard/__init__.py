"""The guard: an MCP server in front of another, whose tools it runs as operations."""

ADAPTER = "mcp"
"""The name and kind of the one adapter that all guards share. No other worker runs it."""
