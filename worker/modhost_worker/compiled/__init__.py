"""Mods compiled to core WebAssembly. `abi/README.md` specifies what they must do."""

from modhost_worker.compiled.preparer import prepare
from modhost_worker.compiled.runtime import CompiledRuntime

__all__ = ["CompiledRuntime", "prepare"]
