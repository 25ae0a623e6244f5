"""Raising an event: planning its chain, running it, and serving the `$` calls of its hooks."""
