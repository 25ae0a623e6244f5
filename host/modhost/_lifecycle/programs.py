"""From what the embedder gives `load` to a `Program`, reading and compiling each thing once."""

import os
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

import msgspec

from modhost._base.errors import LoadError
from modhost._base.grants import Grants
from modhost._base.shares import Pool, Share
from modhost._instances.native import may_read_trace
from modhost._instances.program import ModSource, Program, Register
from modhost._lifecycle.cache import TenantCache
from modhost._packages import Package, inline_package, read_package
from modhost._packages.stamps import Stamp, stamp_of
from modhost._process.compiler import Compiler
from modhost_abi.limits import Limits
from modhost_abi.values import InvalidShape, Value, checked
from modhost_abi.wire.scan import Prepared, Scan, Source

_Result = TypeVar("_Result")
_READERS = 4  # Reading holds the GIL much of the time, so more at once would starve the loop.
_COMPILING = 64
_PATHS_CHECKED_ON_THE_LOOP = 64  # So few take less time than handing them to a thread.
_PATH_BYTES = 400
_OBJECT_BYTES_PER_JSON_BYTE = 10


class _StampedPackage(NamedTuple):
    package: Package
    stamp: Stamp


class Programs:
    """One host's. A tenant reads one mod at a time, and compiles one at a time."""

    def __init__(self, limits: Limits, compiler: Compiler) -> None:
        self._limits = limits
        self._compiler = compiler
        self._cache = TenantCache()
        # Those in use stay shared even after the cache has dropped them.
        self._programs: WeakValueDictionary[tuple[object, ...], Program] = WeakValueDictionary()
        self._readers = Pool(_READERS)
        self._compiling = Pool(_COMPILING)

    async def program(
        self,
        share: Share,
        source: ModSource,
        options: Mapping[str, Any],
        grants: Grants,
        name: str | None = None,
    ) -> Program:
        if callable(source):
            package = inline_package(name or _name_of(source), Source("native", "", {}))
            prepared = Prepared(Scan(reads_trace=may_read_trace(source)))
            sent = self._sendable(package, options).copy()
            return Program(package, sent, source, prepared, knows_folder=grants.reaches_files)
        package = source if isinstance(source, Package) else await self.read(share, source)
        settled = self._sendable(package, package.options(options))
        key = (share.tenant, package.digest, package.root, grants.reaches_files, bytes(settled))
        program: Program | None = self._cache.get(share.tenant, key)
        if program is None:
            fresh = Program(package, settled.copy(), knows_folder=grants.reaches_files)
            program = self._programs.setdefault(key, fresh)
            size = _size_of(package) + _OBJECT_BYTES_PER_JSON_BYTE * len(settled)
            self._cache.put(share.tenant, key, program, size)
        return program

    async def read(self, share: Share, source: str | os.PathLike[str]) -> Package:
        """The package as its files are now."""
        path = os.fspath(source)
        if known := await self._unchanged(share, path):
            return known
        async with self._readers.place(share.tenant, 1):
            if known := await self._unchanged(share, path):  # Another session has just read it.
                return known
            package, stamp = await share.in_thread(_read, path, self._limits)
        if stamp is not None:
            size = _size_of(package) + _PATH_BYTES * len(stamp)
            self._cache.put(share.tenant, ("read", path), _StampedPackage(package, stamp), size)
        return package

    async def read_with(self, share: Share, read: Callable[[], _Result]) -> _Result:
        """Run other blocking work on a mod's files, in turn with reading them."""
        async with self._readers.place(share.tenant, 1):
            return await share.in_thread(read)

    async def compiled(self, share: Share, package: Package) -> Prepared | None:
        """None for a Python mod that has not been scanned yet, which only a sandbox can do."""
        known: Prepared | None = self._cache.get(share.tenant, ("prepared", package.digest))
        if known is not None or package.source.language == "python":
            return known

        def charge(cpu_ns: int) -> None:
            share.cpu_ns += cpu_ns

        async with self._compiling.place(share.tenant, 1):
            prepared = await self._compiler.prepare(package.source, charge)
        self.remember(share.tenant, package, prepared)
        return prepared

    def remember(self, tenant: str, package: Package, prepared: Prepared) -> None:
        if not prepared.scan.errors:  # An error may have been a timeout.
            code = len(prepared.binary) + 2 * sum(map(len, prepared.files.values()))
            text = msgspec.json.encode((prepared.scan, prepared.lines))
            size = (
                code
                + sum(map(len, prepared.maps.values()))
                + _OBJECT_BYTES_PER_JSON_BYTE * len(text)
            )
            self._cache.put(tenant, ("prepared", package.digest), prepared, size)

    def forget(self, tenant: str) -> None:
        self._cache.forget(tenant)

    async def _unchanged(self, share: Share, path: str) -> Package | None:
        reading: _StampedPackage | None = self._cache.get(share.tenant, ("read", path))
        if reading is None:
            return None
        package, stamp = reading
        quick = len(stamp) <= _PATHS_CHECKED_ON_THE_LOOP
        return package if (stamp.holds() if quick else await share.in_thread(stamp.holds)) else None

    def _sendable(self, package: Package, options: Mapping[str, Any]) -> Value:
        try:
            return checked(dict(options), self._limits.message_bytes, self._limits.message_depth)
        except InvalidShape as invalid:
            raise LoadError(f"{package.name}: its options cannot be sent: {invalid}") from None


def _read(path: str, limits: Limits) -> tuple[Package, Stamp | None]:
    began = time.time_ns()
    package = read_package(path, limits)
    return package, stamp_of(path, package, began)


def _size_of(package: Package) -> int:
    copies = 2 if package.python_files else 1  # At most, with what is shipped to its guest.
    return copies * sum(map(len, package.source.files.values()))


def _name_of(register: Register) -> str:
    name = getattr(register, "__name__", "native").strip("<>")
    return register.__module__.rpartition(".")[2] if name == "register" else name
