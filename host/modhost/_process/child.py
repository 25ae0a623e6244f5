"""Starts a module of `modhost_worker` with nothing of this process but a socket."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import anyio
import msgspec
import platformdirs

import modhost_abi
from modhost_abi.limits import Limits

# With no environment, the child is told where this process imports from and where the cache is.
# Importing makes no garbage, so looking for it would only slow the start.
_BOOT = (
    "import gc, os, sys; gc.disable(); sys.path[:] = sys.argv[1].split('\\n')\n"
    "os.environ['MODHOST_CACHE'] = sys.argv[2]\n"
    "from modhost_worker.{} import main; gc.enable(); main(sys.argv[3:])"
)


def start_child(
    module: str, limits: Limits, *descriptors: int
) -> tuple[subprocess.Popen[bytes], socket.socket]:
    """The socket is the child's standard input and output."""
    cache = os.environ.get("MODHOST_CACHE") or platformdirs.user_cache_dir("modhost")
    arguments = [
        "\n".join(_import_paths()),
        os.path.abspath(os.path.expanduser(cache)),
        msgspec.json.encode(limits).decode(),
        *map(str, descriptors),
    ]
    ours, theirs = socket.socketpair()
    with theirs:
        try:
            # Not anyio's: the worker's death signal follows the thread that started it.
            child = subprocess.Popen(
                [sys.executable, "-I", "-X", "utf8", "-c", _BOOT.format(module), *arguments],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                pass_fds=descriptors,
                env={},
                cwd="/",
                start_new_session=True,  # Ctrl-C is for the embedder to act on.
            )
        except BaseException:
            ours.close()
            raise
    ours.setblocking(False)
    return child, ours


def _import_paths() -> list[str]:
    """A relative entry may mean another folder by now. The one that held modhost is known."""
    paths = [os.fspath(path) for path in sys.path if os.path.isabs(path)]
    installed = str(Path(modhost_abi.__file__).parents[1])
    return paths if installed in paths else [installed, *paths]


async def reap(child: subprocess.Popen[bytes]) -> int:
    """Kill a child if it still runs, and return how it ended."""
    child.kill()
    with anyio.CancelScope(shield=True):
        while child.poll() is None:
            await anyio.sleep(0.001)
    return child.returncode
