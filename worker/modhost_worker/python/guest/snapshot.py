"""Lays out the memory from which every instance starts.

Instances share its pages until they write to them, and CPython writes to whatever it touches:
reference counts, and counters inside bytecode. So every object is made immortal, which fixes its
count, and what is used together should lie together.
"""

import gc
import importlib
import marshal
import os
import sys
import zlib
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType

from _immortal import immortalize  # type: ignore[import-not-found]

_SKIPPED = "__pycache__ ensurepip idlelib pydoc_data site-packages test tkinter turtledemo"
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
            # The snapshot counts against a mod's memory limit, shared or not.
            self._modules[name] = zlib.compress(marshal.dumps(code), 1), stem.endswith("/__init__")

    def drop_imported(self) -> None:
        for name in sys.modules:
            self._modules.pop(name, None)

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        found = self._modules.get(name)
        return ModuleSpec(name, self, is_package=found[1]) if found else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        exec(marshal.loads(zlib.decompress(self._modules[module.__name__][0])), vars(module))


def plug_gaps() -> None:
    """Fill the small gaps in the heap, so that the objects made next lie side by side."""
    # The allocator uses up the smallest gaps first, so a long run means that none is left.
    run_start = last = 0
    for _ in range(_MOST_PLUGS):
        immortalize(plug := object())
        if not 0 < id(plug) - last <= 64:
            run_start = id(plug)
        last = id(plug)
        if last - run_start >= _OPEN_RUN_BYTES:
            return


def immortalize_all() -> None:
    """Stop counting references to the objects that exist now."""
    gc.collect()
    found = gc.get_objects()
    for each in found:
        immortalize(each)
    while found:
        each = found.pop()
        parts = gc.get_referents(each)
        # The collector looks neither into code nor at keys that are strings.
        if type(each) is CodeType:
            parts += each.co_consts, each.co_names, each.co_name, each.co_qualname, each.co_filename
        elif type(each) is dict:
            parts += each
        for part in parts:
            if not sys._is_immortal(part):  # type: ignore[attr-defined, unused-ignore]
                immortalize(part)
                found.append(part)
