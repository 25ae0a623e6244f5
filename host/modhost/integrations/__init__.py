"""Adapters for agent frameworks. There is one module for each, which needs its extra."""
