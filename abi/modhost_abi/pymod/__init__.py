"""What a Python mod sees, and the pump that drives it.

The same code runs inside the WASM guest and, for the embedder's native mods, under asyncio or
trio. So it uses only the standard library, and reaches its event loop through a `Port`.
"""

from modhost_abi.pymod.api import Api
from modhost_abi.pymod.errors import AbortError, HooksError
from modhost_abi.pymod.next import Next
from modhost_abi.pymod.port import Port
from modhost_abi.pymod.pump import Pump
from modhost_abi.pymod.registry import On

__all__ = ["AbortError", "Api", "HooksError", "Next", "On", "Port", "Pump"]
