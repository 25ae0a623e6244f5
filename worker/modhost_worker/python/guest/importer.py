"""Imports a mod's modules from memory."""

import builtins
import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from modhost_abi import python_sdk as python_sdk

from .sources import PACKAGE, Sources, is_package

_VENDORING = "; put pure-Python packages in the mod's folder: pip install --target MOD/vendor NAME"


class ModFinder:
    """Serves a mod's own modules, as parts of one package, and what it has vendored."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._builtins = {**vars(builtins), "__import__": self._import}

    def load_register(self) -> Callable[..., object]:
        sys.meta_path.insert(0, self)
        importlib.import_module = self._import_module
        name = self._sources.entry_module
        __import__(name)
        register: Callable[..., object] | None = getattr(sys.modules[name], "register", None)
        if not callable(register):
            raise TypeError(f"{self._sources.entry} has no function register(on)")
        return register

    def _import(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> ModuleType:
        # `import helper` becomes `from . import helper`. Both then give the one module, and a
        # file named like a standard module hides it from this mod's code alone.
        importer = (globals or {}).get("__file__", "")
        if not level and (root := self._sources.root_of(name, importer)):
            globals, level = {"__package__": root}, 1
        try:
            return __import__(name, globals, locals, fromlist, level)
        except ModuleNotFoundError as error:
            if error.name and _is_third_party(error.name) and _VENDORING not in error.msg:
                error.msg += _VENDORING
            raise

    def _import_module(self, name: str, package: str | None = None) -> ModuleType:
        """Find what an `import` statement in the caller's file would."""
        importer = sys._getframe(1).f_globals.get("__file__", "")
        if importer in self._sources.files and not name.startswith("."):
            name = self._sources.absolute(name, 0, importer)
        return import_module(name, package)

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        for folder in sys.path if _is_third_party(name) else ():
            if name not in self._sources.paths:
                self._sources.mount(str(folder), name)
        path = self._sources.paths.get(name)
        if path is None:
            return None
        spec = ModuleSpec(name, self, origin=path, is_package=is_package(path))  # type: ignore[arg-type]
        spec.has_location = bool(path)
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if path := self._sources.paths[module.__name__]:
            if module.__name__.startswith(PACKAGE):
                vars(module)["__builtins__"] = self._builtins
            for code in self._sources.code(path):
                exec(code, vars(module))

    def get_source(self, name: str) -> str | None:
        path = self._sources.paths.get(name)
        return self._sources.text(path) if path else None


def _is_third_party(name: str) -> bool:
    return name.isidentifier() and name[0] != "_" and name not in sys.stdlib_module_names


def install_modhost() -> None:
    """Let a mod import the names that it annotates with, or catches."""

    def find(name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        sdk = python_sdk
        homes = sdk, sdk.next, sdk.pending, sdk.elements, sdk.api, sdk.registry
        # What is left are the types of events, which are plain dicts at run time.
        return next((vars(home)[name] for home in homes if name in vars(home)), dict)

    package, types = ModuleType("modhost"), ModuleType("modhost.types")
    vars(package).update(__path__=[], types=types)
    for module in package, types:
        vars(module)["__getattr__"] = find
        sys.modules[module.__name__] = module
