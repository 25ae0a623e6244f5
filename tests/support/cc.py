"""Builds C mods with the compiler in the `ziglang` package."""

import subprocess
import sys
from pathlib import Path

ABI = Path(__file__).parents[2] / "abi"
FLAGS = ["-O2", "-g0", "-Wall", "-Wextra"]
BARE = ["-target", "wasm32-freestanding", "-nostdlib", "-Wl,--no-entry"]
WITH_LIBC = ["-target", "wasm32-wasi", "-mexec-model=reactor", "-UNDEBUG", "-Wl,--strip-debug"]


def compile_c(source, out, target=BARE):
    """Compile `source`, a path or C text, to the module `out`, and return `out`."""
    if isinstance(source, str):
        out.with_suffix(".c").write_text(source)
        source = out.with_suffix(".c")
    command = [sys.executable, "-m", "ziglang", "cc", *target, *FLAGS, "-I", ABI]
    done = subprocess.run([*command, source, "-o", out], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return out
