"""Words the reasons why a worker cannot start, each with its remedy."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

from modhost_worker import system

_LEAST_ADDRESS_SPACE = 9 << 30  # The self-test holds two linear memories.


class _IncompatibleWasmtime(Exception):
    pass


def check_address_space() -> None:
    """Refuse ahead of wasmtime, which may abort the process when an allocation fails."""
    limit = system.address_space_limit()
    if limit is not None and limit < _LEAST_ADDRESS_SPACE:
        raise MemoryError


@contextmanager
def blaming_wasmtime(*kinds: type[Exception]) -> Iterator[None]:
    """Take an error of these kinds to mean that wasmtime has changed."""
    try:
        yield
    except MemoryError:
        raise
    except kinds as error:
        import importlib.metadata  # Slow to import, and a good start does not need it.

        found = next(iter(importlib.metadata.distributions(name="wasmtime")), None)
        raise _IncompatibleWasmtime(
            f"the installed wasmtime ({found.version if found else 'none'}) does not work as "
            f"modhost expects ({error}); upgrade modhost, or install wasmtime 51"
        ) from error


def explain(error: Exception) -> str:
    limit = system.address_space_limit()
    out_of_memory = isinstance(error, MemoryError) or os.strerror(errno.ENOMEM) in str(error)
    if limit is not None and out_of_memory:
        return f"address space is limited to {limit:,} bytes: {system.ADDRESS_SPACE_REMEDY}"
    return str(error) or repr(error)
