"""Plain errors for what a sandbox lacks, in place of the traps that WASI would give."""

import _socket
import asyncio
import builtins
import os
import posix
import random
import select
import socket
import subprocess
import time
from collections.abc import Callable
from typing import Any, NoReturn

from .filesystem import READ_ONLY

_NETWORK = "a mod has no sockets; use api.http.fetch"
_PROCESSES = "a mod cannot start programs itself; use api.process.run"
_SLEEP = "a mod must not block; use `await asyncio.sleep(seconds)` or `await api.clock.sleep(ms)`"
_INPUT = "a mod has no terminal; use api.ui.ask"

_OS_FILES = (
    "open read write readinto pread pwrite readv writev close fstat fsync isatty lseek "
    "chdir mkdir remove unlink rmdir rename replace"
)
_LOOKUPS = "getaddrinfo gethostbyname create_connection"


def _refusal(message: str) -> Callable[..., NoReturn]:
    def refuse(*_: object, **__: object) -> NoReturn:
        raise PermissionError(message)

    return refuse


def confine() -> None:
    for owners, names, message in (
        ((os, posix), _OS_FILES, READ_ONLY),
        ((socket.socket,), "__init__", _NETWORK),
        ((socket,), _LOOKUPS, _NETWORK),
        ((_socket,), "socket", _NETWORK),
        ((asyncio,), "open_connection start_server", _NETWORK),
        ((asyncio,), "create_subprocess_exec create_subprocess_shell", _PROCESSES),
        ((subprocess.Popen,), "__init__", _PROCESSES),
        ((os,), "system popen", _PROCESSES),
        ((time,), "sleep", _SLEEP),
        ((select,), "select poll", _SLEEP),
        ((builtins,), "input", _INPUT),
    ):
        for owner in owners:
            for name in names.split():
                setattr(owner, name, _refusal(message))


def shorten_seed() -> None:
    """componentize-py calls `random.seed()` in each new instance. Left alone, that asks the host
    for 2,496 bytes in ten calls, which is a good part of loading a mod."""
    seed = random.seed

    def seed_briefly(a: Any = None, version: int = 2) -> None:
        seed(int.from_bytes(os.urandom(32)) if a is None else a, version)

    random.seed = seed_briefly
