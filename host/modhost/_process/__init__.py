"""The child processes: starting them, talking to them, and judging their deaths."""
