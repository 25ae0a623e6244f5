"""Runs pip, uv, npm and esbuild."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

from modhost._base.errors import LoadError

Files = dict[str, bytes]  # By their paths in the zip.


def run(command: Sequence[str | Path], folder: Path, purpose: str) -> bytes:
    """The command's stdout. `purpose` completes "cannot ..."."""
    try:
        done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True)
    except FileNotFoundError:
        raise LoadError(f"cannot {purpose} without {command[0]}; install it") from None
    if done.returncode:
        raise LoadError(f"cannot {purpose}:\n{done.stderr.decode(errors='replace').rstrip()}")
    return done.stdout


def write(files: Files, folder: Path) -> None:
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)
