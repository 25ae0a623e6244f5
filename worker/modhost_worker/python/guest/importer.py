"""Imports a mod's modules from memory."""

import ast
import builtins
import importlib
import pathlib
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from modhost_abi import python_sdk as python_sdk

from .missing import explain, is_third_party
from .scan.tree import Tree
from .sources import PACKAGE, VENDOR, Sources, is_package
from .stand_ins import find_stand_in


class ModFinder:
    """Serves a mod's own modules, as parts of one package, and what it has vendored."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._files = sources.files
        self._builtins = {**vars(builtins), "__import__": self._import}

    def install(self) -> None:
        sys.argv[:] = [self._sources.entry]  # Libraries count on a first item.
        sys.meta_path.insert(0, self)
        importlib.import_module = self._import_module

    def load_register(self) -> Callable[..., object]:
        name = self._sources.entry_module
        __import__(name)
        register: Callable[..., object] | None = getattr(sys.modules[name], "register", None)
        if not callable(register):
            raise TypeError(f"{self._sources.entry} has no function register(on)")
        return register

    def run_deferred_imports(self) -> None:
        """Run the imports inside the mod's functions, which a hook would otherwise meet first."""
        done: set[str] = set()
        while names := {name for name in sys.modules if name.startswith(PACKAGE)} - done:
            done |= names
            for name in sorted(names):
                if (path := self._sources.paths.get(name, "")).endswith(".py"):
                    for statement in _deferred_imports(self._sources.tree(path)):
                        code = compile(ast.Module([statement], []), path, "exec")
                        exec(code, dict(vars(sys.modules[name])))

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
        if not level and (root := self._sources.root_of(name, self._path_of(globals or {}))):
            globals, level = {"__package__": root}, 1
        try:
            return __import__(name, globals, locals, fromlist, level)
        except ImportError as error:
            explain(error, self._sources)
            raise

    def _import_module(self, name: str, package: str | None = None) -> ModuleType:
        """Find what an `import` statement in the caller's file would."""
        importer = self._path_of(sys._getframe(1).f_globals)
        if importer and not name.startswith("."):
            name = self._sources.absolute(name, 0, importer)
        return import_module(name, package)

    def _path_of(self, globals: Mapping[str, Any]) -> str:
        return self._sources.paths.get(globals.get("__name__", ""), "")

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if stand_in := find_stand_in(name, sys._getframe(1)):
            return stand_in
        sources = self._sources
        for folder in sys.path if is_third_party(name) else ():
            if name not in sources.paths:
                sources.mount(str(folder), name)
        path = sources.paths.get(name)
        if path is None:
            # A library that is given the name of one of the mod's modules imports it from here.
            root = sources.root_of(name, "") if is_third_party(name.partition(".")[0]) else None
            own = f"{root}.{name}"
            return ModuleSpec(name, _Alias(own)) if own in sources.paths else None  # type: ignore[arg-type]
        place = self._files.absolute(path.removesuffix("/"))
        spec = ModuleSpec(name, self)  # type: ignore[arg-type]
        if path.endswith(".py"):
            spec.origin, spec.has_location = place, True
        if is_package(path):
            spec.submodule_search_locations = [self._folder_of(name)]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if (path := self._sources.paths[module.__name__]).endswith(".py"):
            if module.__name__.startswith(PACKAGE):
                vars(module)["__builtins__"] = self._builtins
            for code in self._sources.code(path):
                exec(code, vars(module))

    def get_source(self, name: str) -> str | None:
        path = self._sources.paths.get(name, "")
        return self._sources.text(path) if path.endswith(".py") else None

    def get_data(self, path: str) -> bytes:
        """For `pkgutil`."""
        return pathlib.Path(path).read_bytes()

    def get_resource_reader(self, name: str) -> "_Resources":
        """For `importlib.resources`."""
        return _Resources(self._folder_of(name))

    def find_distributions(self, context: Any) -> Iterable[object]:
        """For `importlib.metadata`, which by itself would look only along `sys.path`."""
        from importlib.metadata import MetadataPathFinder

        folders = dict.fromkeys([*context.path, self._files.absolute(VENDOR.rstrip("/"))])
        everywhere = type(context)(name=context.name, path=list(folders))
        return MetadataPathFinder.find_distributions(everywhere)

    def _folder_of(self, name: str) -> str:
        return self._files.absolute(self._sources.paths[name].rpartition("/")[0])


class _Alias:
    """The loader of a second name for a module."""

    def __init__(self, name: str) -> None:
        self._name = name

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(self._name)


class _Resources:
    def __init__(self, folder: str) -> None:
        self._folder = folder

    def files(self) -> pathlib.Path:
        return pathlib.Path(self._folder)


def _deferred_imports(tree: Tree) -> Iterable[ast.stmt]:
    for statement in dict.fromkeys(tree.parents[alias] for alias in tree.imports):
        around = list(tree.ancestors(statement, tree.top))
        if any(isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) for node in around):
            if not any(map(_makes_optional, around)):
                yield statement


def _makes_optional(node: ast.AST) -> bool:
    if isinstance(node, ast.If):
        return any(word in ast.unparse(node.test) for word in ("sys.", "TYPE_CHECKING"))
    return isinstance(node, ast.Try | ast.With)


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
