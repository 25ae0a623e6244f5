"""The size of the ledger, which `frames` describes. A host needs it to start a worker, and does
that before it imports the frames."""

SLOT_WORDS = 3
GAUGE_WORDS = 4


def ledger_bytes(environments: int) -> int:
    return ((environments + 1) * SLOT_WORDS + GAUGE_WORDS) * 8
