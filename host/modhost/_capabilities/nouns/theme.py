"""`$.theme`: the colours of a terminal, which the host does not have."""

from modhost._capabilities.cosmetic import noticed

CAPABILITIES = dict.fromkeys(
    ("set", "clear"), noticed(lambda told: {"isDrawn": False, "reason": "unavailable"})
)
