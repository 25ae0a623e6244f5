"""The worker's one thread: reading frames, scheduling guests and metering them."""
