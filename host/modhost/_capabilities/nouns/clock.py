"""`$.clock`."""

import time

from modhost._capabilities.capability import Capability, Delay
from modhost_abi.values import encode

_DELAY = Capability(lambda context, call, e: Delay(e["ms"] / 1000))

CAPABILITIES = {
    "now": Capability(lambda context, call, e: encode(time.time_ns() // 1_000_000)),
    "sleep": _DELAY,
    "after": _DELAY,
    "every": Capability(lambda context, call, e: Delay(max(e["ms"], 1) / 1000)),
}
