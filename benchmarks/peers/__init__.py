"""What a contestant has to offer. Each is the function `start` of the module with its name."""

from collections.abc import Awaitable
from contextlib import AbstractAsyncContextManager
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

from benchmarks.work import Hook, Json

SANDBOXES = ("extism", "monty", "eryx")
PEERS = (*SANDBOXES, "node", "process", "pluggy")


class Chain(Protocol):
    async def load(self, path: Path) -> object:
        """Add a plugin below the others, and keep it warm."""

    def call(self, e: Json) -> Awaitable[Any]:
        """Send an event through the plugins to `work.core`."""


class Peer(Protocol):
    overlaps: bool  # Whether one chain takes many calls at once. If not, it may use a pool.

    def version(self) -> str: ...

    def write(self, hook: Hook, stem: Path) -> Path:
        """Save a plugin as its author would ship it. This is never timed."""

    def chain(self) -> AbstractAsyncContextManager[Chain]: ...


def start(name: str) -> AbstractAsyncContextManager[Peer]:
    """Entering raises ImportError or FileNotFoundError if the peer is not installed."""
    manager: AbstractAsyncContextManager[Peer] = import_module(f"{__name__}.{name}").start()
    return manager


def save(stem: Path, suffix: str, content: str | bytes) -> Path:
    path = stem.with_suffix(suffix)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def installed(distribution: str) -> str:
    from importlib.metadata import version  # Late, to stay out of the start-up that is timed.

    return version(distribution)
