"""Starts a module of `modhost_worker` with nothing of this process but a socket."""

import json
import os
import socket
import subprocess
import sys
from dataclasses import asdict

import anyio
import platformdirs

import modhost_abi
from modhost_abi.limits import Limits

# With no environment, the child is told where this process imports from and where the cache is.
# Importing makes no garbage, so the collector is off until `main` has started.
_BOOT = (
    "import gc, os, sys; gc.disable(); sys.path[:] = sys.argv[1].split('\\n')\n"
    "os.environ['MODHOST_CACHE'] = sys.argv[2]\n"
    "from modhost_worker.{} import main; main(sys.argv[3:])"
)
# Without `site`, no .pth file of the embedder's can start a thread in the child, or slow it.
_FLAGS = ("-P", "-S", "-X", "utf8")
_LIBRARY_PATHS = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "DYLD_FALLBACK_LIBRARY_PATH")


def start_child(
    module: str, limits: Limits, argument: str, descriptors: tuple[int, ...] = ()
) -> tuple[subprocess.Popen[bytes], socket.socket]:
    """The socket is the child's standard input and output."""
    cache = os.environ.get("MODHOST_CACHE") or platformdirs.user_cache_dir("modhost")
    arguments = [
        "\n".join(import_paths()),
        os.path.abspath(os.path.expanduser(cache)),
        json.dumps(asdict(limits)),
        argument,
    ]
    ours, theirs = socket.socketpair()
    with theirs:
        try:
            # Not anyio's: the worker's death signal follows the thread that started it.
            child = subprocess.Popen(
                [find_python(), *_FLAGS, "-c", _BOOT.format(module), *arguments],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                pass_fds=descriptors,
                env=child_environment(),
                cwd="/",
                start_new_session=True,  # Ctrl-C is for the embedder to act on.
            )
        except BaseException:
            ours.close()
            raise
    ours.setblocking(False)
    return child, ours


def find_python() -> str:
    """This Python as a program. In a server that embeds it, `sys.executable` is the server."""
    if os.path.basename(sys.executable or "").lower().startswith("python"):
        return sys.executable
    import sysconfig

    name = "python{}.{}{}".format(*sys.version_info[:2], sys.abiflags)
    for prefix in (sys.exec_prefix, sys.base_exec_prefix, sysconfig.get_config_var("exec_prefix")):
        if os.access(path := os.path.join(prefix, "bin", name), os.X_OK):
            return path
    raise FileNotFoundError(
        f"sys.executable is {sys.executable!r}, and there is no {name} in {sys.exec_prefix}/bin; "
        "set sys.executable to that program"
    )


def child_environment() -> dict[str, str]:
    """Only what this Python may need in order to start. Any other variable could be a secret."""
    folders = (*_LIBRARY_PATHS, *(() if sys.flags.ignore_environment else ("PYTHONHOME",)))
    kept = {
        name: os.pathsep.join(map(os.path.abspath, filter(None, paths.split(os.pathsep))))
        for name in folders
        if (paths := os.environ.get(name))
    }
    if side := os.environ.get("MODHOST_SYSTEM"):
        kept["MODHOST_SYSTEM"] = side
    return kept


def import_paths() -> list[str]:
    """A relative entry may mean another folder by now. The one that held modhost is known."""
    paths = [os.fspath(path) for path in sys.path if os.path.isabs(path)]
    installed = os.path.dirname(os.path.dirname(modhost_abi.__file__))
    return paths if installed in paths else [installed, *paths]


async def reap(child: subprocess.Popen[bytes]) -> int:
    """Kill a child if it still runs, and return how it ended."""
    child.kill()
    with anyio.CancelScope(shield=True):
        while child.poll() is None:
            await anyio.sleep(0.001)
    return child.returncode
