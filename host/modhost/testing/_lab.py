"""A host that runs in a thread of its own, for tests that are not async."""

import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

from anyio.from_thread import start_blocking_portal

from modhost._api.host import Host
from modhost.testing._kit import Kit
from modhost_abi.limits import Limits


class Lab:
    """One worker and a store in memory. Use it as `with Lab() as lab`."""

    def __init__(self, *, limits: Limits | None = None) -> None:
        self._host = Host(limits=limits, store="sqlite://", one_wall=True)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._portal = stack.enter_context(start_blocking_portal())
            stack.enter_context(self._portal.wrap_async_context_manager(self._host))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    @contextmanager
    def kit(self, near: str | os.PathLike[str] = ".") -> Iterator[Kit]:
        """A session that shares nothing with any other. `Kit.load()` looks for a mod's folder
        from `near` upwards."""
        tenant = f"test-{uuid.uuid4().hex}"
        with tempfile.TemporaryDirectory(prefix="modhost-") as name:
            kit = Kit(self._portal, self._host, tenant, Path(name).resolve(), Path(near).absolute())
            try:
                yield kit
            finally:
                kit.close()
