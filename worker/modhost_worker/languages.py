"""Every language that mods are written in. A new one is a folder and an entry here."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import NamedTuple

import wasmtime

from modhost_abi.limits import Limits
from modhost_abi.wire.scan import Prepared, Source
from modhost_worker.wasm.sandbox import Runtime

Prepare = Callable[[Source], Prepared]


class Language(NamedTuple):
    """Two classes that take an engine and the limits. They are named, not imported, since the
    worker needs only the first and the helper only the second."""

    runtime: str
    preparer: str | None  # Without one, a mod is scanned inside its sandbox.

    def new_runtime(self, engine: wasmtime.Engine, limits: Limits) -> Runtime:
        runtime: Runtime = resolve_name(f"modhost_worker.{self.runtime}")(engine, limits)
        return runtime

    def new_preparer(self, engine: wasmtime.Engine, limits: Limits) -> Prepare:
        prepare: Prepare = resolve_name(f"modhost_worker.{self.preparer}")(engine, limits).prepare
        return prepare


LANGUAGES = {
    "python": Language("python.runtime:PythonRuntime", None),
    "javascript": Language("javascript.runtime:JavaScriptRuntime", "javascript.prepare:Preparer"),
    "wasm": Language("compiled.runtime:CompiledRuntime", "compiled.preparer:Preparer"),
}
