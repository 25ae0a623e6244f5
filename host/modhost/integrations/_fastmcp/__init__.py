"""The parts of the FastMCP middleware."""
