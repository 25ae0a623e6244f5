"""Builds C mods with the compiler in the `ziglang` package."""

import subprocess
import sys
from pathlib import Path

ABI = Path(__file__).parents[2] / "abi"
FLAGS = ["-target", "wasm32-freestanding", "-O2", "-g0", "-nostdlib", "-Wl,--no-entry"]


def compile_c(source, out):
    """Compile `source`, a path or C text, to the module `out`, and return `out`."""
    if isinstance(source, str):
        out.with_suffix(".c").write_text(source)
        source = out.with_suffix(".c")
    command = [sys.executable, "-m", "ziglang", "cc", *FLAGS, "-Wall", "-Wextra", "-I", ABI]
    done = subprocess.run([*command, source, "-o", out], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return out
