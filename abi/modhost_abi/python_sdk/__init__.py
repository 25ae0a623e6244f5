"""What a Python mod sees, and the pump that drives it.

The same code runs inside the WASM guest and, for the embedder's native mods, under asyncio or
trio. So it uses only the standard library, and reaches its event loop through a `Port`.
"""

from modhost_abi.python_sdk.api import Api
from modhost_abi.python_sdk.errors import AbortError, HooksError
from modhost_abi.python_sdk.holding import hold_back
from modhost_abi.python_sdk.next import Next
from modhost_abi.python_sdk.port import Port
from modhost_abi.python_sdk.pump import Pump
from modhost_abi.python_sdk.registry import On

__all__ = ["AbortError", "Api", "HooksError", "Next", "On", "Port", "Pump", "hold_back"]
