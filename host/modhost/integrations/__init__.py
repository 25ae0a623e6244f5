"""Adapters for agent frameworks: `langchain`, `fastmcp` and `pydantic_ai`. Each needs its extra."""
