"""A multi-tenant agent server whose tenants upload their own mods."""
