"""Tenants' installed mods: their versions, trial loads, shadows, records and usage."""
