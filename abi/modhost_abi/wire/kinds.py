"""The numbers of the guest protocol. It imports nothing, so the Python guest holds it too."""

# What the host sends. `guest.py` gives the fields of each.
START, RESOLVE, REJECT, CHUNK, PULL, ABORT, WAKE, INVOKE, LOAD, SCAN, AHEAD = range(11)
WITH_ID = frozenset({RESOLVE, REJECT, CHUNK, WAKE, INVOKE})  # Their first field is a number.

# How START asks for a hook: run it, run it if its matcher holds, or run its `.catch` handler.
RUN, RUN_IF_MATCHED, HANDLE = range(3)

# The Python pump has work of its own around these events, so their hooks always run in tasks.
SETUP_EVENTS = "session.start", "engine.create"
