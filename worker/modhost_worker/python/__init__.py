"""Python mods: real CPython, compiled to a WASM component."""

from modhost_worker.python.runtime import PythonRuntime

__all__ = ["PythonRuntime"]
