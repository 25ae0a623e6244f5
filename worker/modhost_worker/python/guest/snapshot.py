"""Lays out the memory from which every instance starts.

Instances share its pages until they write to them, and CPython writes to whatever it touches:
reference counts, and counters inside bytecode. So what is used together should lie together.
"""

import importlib
import marshal
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

_SKIPPED = "__pycache__ _pyrepl ensurepip idlelib pydoc_data site-packages test tkinter turtledemo"
_OPEN_RUN_BYTES = 256 << 10
_MOST_PLUGS = 1_000_000


class Library:
    """Serves the standard library, and the guest's own code, once there are no files."""

    def __init__(self) -> None:
        self._modules: dict[str, tuple[bytes, bool]] = {}
        skipped = _SKIPPED.split()
        for package in importlib.__path__[0], os.path.dirname(__file__):
            root = os.path.dirname(package)
            for folder, subfolders, names in os.walk(root):
                subfolders[:] = [name for name in subfolders if name not in skipped]
                for name in names:
                    if name.endswith(".py"):
                        self._add(root, f"{folder}/{name}")

    def _add(self, root: str, path: str) -> None:
        stem = path[len(root) + 1 : -len(".py")]
        name = stem.removesuffix("/__init__").replace("/", ".")
        if name not in sys.modules:
            with open(path, "rb") as file:
                code = compile(file.read(), f"/python/{stem}.py", "exec", dont_inherit=True)
            self._modules[name] = marshal.dumps(code), stem.endswith("/__init__")

    def drop_imported(self) -> None:
        for name in sys.modules:
            self._modules.pop(name, None)

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        found = self._modules.get(name)
        return ModuleSpec(name, self, is_package=found[1]) if found else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        exec(marshal.loads(self._modules[module.__name__][0]), vars(module))


class Plugs:
    """Fills the small gaps in the heap, so that the objects made next lie side by side."""

    def __init__(self) -> None:
        self._plugs: list[object] = [None] * _MOST_PLUGS
        self._count = 0

    def fill(self) -> None:
        # The allocator uses up the smallest gaps first, so a long run means that none is left.
        run_start = last = 0
        while last - run_start < _OPEN_RUN_BYTES and self._count < _MOST_PLUGS:
            self._plugs[self._count] = plug = object()
            self._count += 1
            if not 0 < id(plug) - last <= 64:
                run_start = id(plug)
            last = id(plug)
