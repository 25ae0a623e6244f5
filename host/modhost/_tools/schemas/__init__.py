"""Reads a tool's JSON schema."""
