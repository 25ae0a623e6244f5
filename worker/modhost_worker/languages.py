"""Every language that mods are written in. A new one is a folder and an entry here."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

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
        runtime: Runtime = _class_named(self.runtime)(engine, limits)
        return runtime

    def new_preparer(self, engine: wasmtime.Engine, limits: Limits) -> Prepare:
        prepare: Prepare = _class_named(str(self.preparer))(engine, limits).prepare
        return prepare


def _class_named(path: str) -> Any:
    module, _, name = path.partition(":")
    return getattr(import_module(f"modhost_worker.{module}"), name)


LANGUAGES = {
    "python": Language("python.runtime:PythonRuntime", None),
    "javascript": Language("javascript.runtime:JavaScriptRuntime", "javascript.prepare:Preparer"),
    "wasm": Language("compiled.runtime:CompiledRuntime", "compiled.preparer:Preparer"),
}
