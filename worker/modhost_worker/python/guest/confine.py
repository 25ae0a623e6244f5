"""Plain errors for what a sandbox lacks, in place of the traps that WASI would give."""

import _io
import _socket
import asyncio
import builtins
import io
import os
import posix
import random
import select
import socket
import struct
import subprocess
import sys
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

_FILES = "a mod has no files; use api.fs.read, api.fs.write or api.store"
_NETWORK = "a mod has no sockets; use api.http.fetch"
_PROCESSES = "a mod cannot start programs itself; use api.process.run"
_SLEEP = "a mod must not block; use `await asyncio.sleep(seconds)` or `await api.clock.sleep(ms)`"
_INPUT = "a mod has no terminal; use api.ui.ask"
_DATA = "only the .py files of a mod are loaded; keep the data in a Python module"
_ZONES = 'a mod has only the zone "UTC"; use datetime.timezone(timedelta(...)) for a fixed offset'

# A zone file with no transitions and one kind of local time.
_UTC = struct.pack(">4s16x6l6x4s", b"TZif", 0, 0, 0, 0, 1, 4, b"UTC")
_OS_FILES = (
    "open read write readinto pread pwrite readv writev close fstat fsync isatty lseek listdir "
    "scandir mkdir remove unlink rmdir rename replace"
)
_LOOKUPS = "getaddrinfo gethostbyname create_connection"


def _refusal(message: str) -> Callable[..., NoReturn]:
    def refuse(*_: object, **__: object) -> NoReturn:
        raise PermissionError(message)

    return refuse


def confine() -> None:
    for owners, names, message in (
        ((builtins, io, _io), "open", _FILES),
        ((os, posix), _OS_FILES, _FILES),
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
    for module in list(sys.modules.values()):
        adapt(module)


def adapt(module: ModuleType) -> None:
    """The same for a module that is imported only when a mod asks for it."""
    match getattr(module, "__name__", ""):
        case "pkgutil":
            vars(module)["get_data"] = _refusal(_DATA)
        case "importlib.resources._common":
            vars(module)["files"] = _refusal(_DATA)
        case "zoneinfo._common":
            vars(module)["load_tzdata"] = _read_zone


def _read_zone(key: str) -> io.BytesIO:
    if key not in ("UTC", "Etc/UTC"):
        raise sys.modules["zoneinfo"].ZoneInfoNotFoundError(f"no time zone {key}: {_ZONES}")
    return io.BytesIO(_UTC)


def shorten_seed() -> None:
    """componentize-py calls `random.seed()` in each new instance. Left alone, that asks the host
    for 2,496 bytes in ten calls, which is a good part of loading a mod."""
    seed = random.seed

    def seed_briefly(a: Any = None, version: int = 2) -> None:
        seed(int.from_bytes(os.urandom(32)) if a is None else a, version)

    random.seed = seed_briefly
