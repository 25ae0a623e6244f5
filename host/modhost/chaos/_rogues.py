"""The misbehaving mods: one for each language, with a hook for each way to misbehave."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType

from modhost._process.child import find_python, import_paths

MODS = Path(__file__).with_name("mods")

_COMMON = ("loop", "memory", "recursion", "junk")
MISBEHAVIOURS: Mapping[str, tuple[str, ...]] = MappingProxyType(
    {
        "python": (*_COMMON, "regex", "trap", "call-flood", "log-flood"),
        "javascript": (*_COMMON, "regex", "call-flood", "log-flood", "timer-flood"),
        "wasm": (*_COMMON, "trap", "wild-pointer", "message-flood"),
    }
)

_SOURCES = {"python": "rogue.py", "javascript": "rogue.js", "wasm": "rogue.wat"}
# In a child, since the embedding process never imports wasmtime.
_ASSEMBLE = (
    "import sys; sys.path[:] = sys.argv[1:]; import wasmtime\n"
    "sys.stdout.buffer.write(wasmtime.wat2wasm(sys.stdin.buffer.read()))"
)


def rogue_mod(language: str, folder: str | os.PathLike[str], name: str = "rogue") -> Path:
    """Write a guard called `name` into `folder`, and return the path to load.

    It misbehaves on a `tool.call` whose `tool` is one of `MISBEHAVIOURS[language]`, and does not
    hear any other. It needs no grants.
    """
    if language not in _SOURCES:
        raise ValueError(f"language must be one of {', '.join(_SOURCES)}, not {language!r}")
    source = MODS / _SOURCES[language]
    code, suffix = source.read_bytes(), source.suffix
    if language == "wasm":
        command = [find_python(), "-I", "-c", _ASSEMBLE, *import_paths()]
        code = subprocess.run(command, input=code, stdout=subprocess.PIPE, check=True).stdout
        suffix = ".wasm"
    path = Path(folder, name + suffix)
    path.write_bytes(code)
    return path
