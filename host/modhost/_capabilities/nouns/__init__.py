"""`CAPABILITIES` in `<noun>.py` says how the host serves each method of `$.<noun>`."""
