"""The messages between the supervisor and a worker, and between a host and a guest."""
