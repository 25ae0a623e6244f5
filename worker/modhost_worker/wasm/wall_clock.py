"""The time of day that every guest reads. A test can hold it still."""

import time

from modhost_abi.wire.frames import HELD_TIME

# A word of the ledger, once there is one. It is the process's, since imports have no other context.
held = memoryview(bytes(8)).cast("q")


def follow(ledger: memoryview) -> None:
    global held
    held = ledger[HELD_TIME : HELD_TIME + 1]


def time_ns() -> int:
    return (held[0] - 1) * 1000 if held[0] else time.time_ns()
