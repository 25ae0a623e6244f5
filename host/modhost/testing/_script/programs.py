"""The code that a run needs, each piece compiled once."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from modhost._base.errors import LoadError
from modhost._base.grants import Grants
from modhost._instances.program import Program
from modhost._lifecycle.supervisor import Supervisor
from modhost._packages import Manifest, Package, inline_package
from modhost._packages.reading import SCRIPT_SUFFIXES, TEST_SUFFIXES
from modhost._packages.trees import Folder
from modhost.testing._script.records import TEST_MOD, InlineMod
from modhost_abi.events.calls import CALLS
from modhost_abi.limits import Limits
from modhost_abi.values import Value, encode
from modhost_abi.wire.scan import Source


class FileProgram(Program):
    """A test file. It has no `register`, and its stubs get the whole of `$`."""

    def payload(self, limits: Limits) -> Value:
        return encode(super().payload(limits).data | {"test": True, "calls": list(CALLS)})


class TestPrograms:
    def __init__(self, supervisor: Supervisor, package: Package) -> None:
        """This reads the mod's folder, and so blocks."""
        self.package = package
        self._programs = supervisor.services.programs
        self._share = supervisor.place("test", None)[0].share
        self._folder = Folder(package.root, supervisor.services.limits)
        paths = sorted(path for path in self._folder.sizes() if path.endswith(SCRIPT_SUFFIXES))
        self.test_files = [path for path in paths if path.endswith(TEST_SUFFIXES)]
        self._scripts = dict(package.source.files)  # With the data that a test may import.
        for path in paths:
            with suppress(LoadError):  # It matters only if a test imports it.
                self._scripts[path] = self._folder.read(path, "file_bytes")

    async def of_file(self, path: str) -> Program:
        files = self._scripts | {path: self._folder.read(path, "file_bytes")}
        source = Source("javascript", path, files, test=True)
        package = replace(self.package, manifest=Manifest(TEST_MOD), source=source, types=None)
        return FileProgram(
            package, {}, prepared=await self._programs.compiled(self._share, package)
        )

    async def of_mod(self, options: dict[str, Any]) -> Program:
        return await self._program(self.package, options)

    async def of_inline(self, mod: InlineMod) -> Program:
        if mod.name == TEST_MOD:
            raise LoadError(f'no inline plugin may be named "{TEST_MOD}": that is the stubs\' name')
        source = Source("javascript", "inline.js", {"inline.js": mod.source.encode()})
        return await self._program(inline_package(mod.name, source), {})

    async def _program(self, package: Package, options: dict[str, Any]) -> Program:
        program = await self._programs.program(self._share, package, options, Grants.everything())
        program.prepared = program.prepared or await self._programs.compiled(self._share, package)
        return program
