"""Mods compiled to core WebAssembly. `abi/README.md` specifies what they must do."""
