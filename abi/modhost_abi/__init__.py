"""What the supervisor, the worker and the guests share. Nothing here does I/O."""
