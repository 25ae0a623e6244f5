"""Plain errors for what a sandbox lacks, in place of the traps that WASI would give."""

import _socket
import asyncio
import builtins
import os
import posix
import select
import socket
import subprocess
import time
from collections.abc import Callable
from typing import NoReturn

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
