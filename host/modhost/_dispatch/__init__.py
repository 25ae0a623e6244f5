"""Raising an event: finding who hears it, running their hooks, and running its core."""
