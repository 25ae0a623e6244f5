"""A mod's files as Python modules. The scan and the importer both look names up here."""

import gc
import sys
from collections.abc import Iterator
from types import CodeType

from .files import Files
from .foresight import Foresight
from .parsing import compile_pieces, parse_pieces
from .scan.tree import Tree

PACKAGE = "__mod__"  # The mod's folder is a package, so that relative imports work everywhere.
VENDOR = "vendor/"
_STANDARD = sys.stdlib_module_names
_UNFOLDED_CHARACTERS = 64 << 10  # The source of which whole syntax trees are kept.


def _module_name(path: str, library: str = VENDOR) -> str:
    stem = path.removeprefix(library).removesuffix(".py").replace(".", "_")
    name = stem if path.startswith(library) else f"{PACKAGE}/{stem}"
    return name.removesuffix("/__init__").replace("/", ".")


def is_package(path: str) -> bool:
    return path.rpartition("/")[2] in ("", "__init__.py")


class Sources:
    def __init__(self, entry: str, files: Files) -> None:
        self.entry = entry
        self.entry_module = _module_name(entry)
        self.files = files
        # By module name. The path of a folder without an __init__.py ends in a slash, or is empty.
        self.paths = {PACKAGE: ""}
        for path in files.paths():
            self._add(path)
        self._add(entry)
        self._roots = self.package_of(entry), PACKAGE
        self.trees: dict[str, Tree] = {}
        self.run: list[str] = []  # The files that have been imported, apart from the entry.
        self._codes: dict[str, list[CodeType]] = {}
        self._parsed_characters = 0
        self._foresight = Foresight(self)

    def mount(self, folder: str, name: str) -> None:
        """Let a top-level module or package be imported from one of the mod's folders."""
        if (library := self.files.relative(folder)) is None:
            return
        library += "/" if library else ""
        for path in self.files.paths():
            if path == f"{library}{name}.py" or path.startswith(f"{library}{name}/"):
                self._add(path, library)

    def _add(self, path: str, library: str = VENDOR) -> None:
        """A data file is no module, but its folder can be a package, for `importlib.resources`."""
        name = _module_name(path, library)
        if path.endswith(".py"):
            if not self._has_code(name) or is_package(path) or path == self.entry:
                self.paths[name] = path
            path = path.removesuffix("/__init__.py")
        while (name := name.rpartition(".")[0]) and name not in self.paths:
            path = path.rpartition("/")[0]
            self.paths[name] = f"{path}/"

    def is_own(self, path: str) -> bool:
        return not path.startswith(VENDOR)

    def _has_code(self, name: str) -> bool:
        return self.paths.get(name, "").endswith(".py")

    def would_provide(self, path: str, name: str) -> bool:
        """Say whether a file that the mod lacks may be the module of that name."""
        folder, _, file = path.rpartition("/")
        stem = f"/{folder}/{file.partition('.')[0]}".removesuffix("/__init__")
        wanted = name.removeprefix(f"{PACKAGE}.").replace(".", "/")
        return file.endswith((".py", ".so", ".pyd")) and stem.endswith(f"/{wanted}")

    def package_of(self, path: str) -> str:
        name = _module_name(path)
        return name if is_package(path) else name.rpartition(".")[0]

    def root_of(self, name: str, importer: str) -> str | None:
        """Give the package of the mod's own in which an absolute import finds its module."""
        top = name.partition(".")[0]
        for root in self._roots:
            if (path := self.paths.get(f"{root}.{top}")) is None:
                continue
            # A bare folder hides no library, and a file does not hide one from itself.
            hides = path.endswith(".py") and path != importer
            if hides or not (top in _STANDARD or top in self.paths):
                return root
        return None

    def absolute(self, name: str, level: int, importer: str) -> str:
        if level:
            package = self.package_of(importer).rsplit(".", level - 1)[0]
            return f"{package}.{name}" if name else package
        root = None if importer.startswith(VENDOR) else self.root_of(name, importer)
        return f"{root}.{name}" if root else name

    def own_files(self, name: str) -> Iterator[str]:
        """List the mod's own files that importing a dotted name runs."""
        prefix = ""
        for part in name.split(".") if name.startswith(PACKAGE) else ():
            prefix += part
            if prefix not in self.paths:
                return
            if self._has_code(prefix):
                yield self.paths[prefix]
            prefix += "."

    def text(self, path: str) -> str:
        text = self.files.text(path).removeprefix("\ufeff")
        return text.replace("\r\n", "\n").replace("\r", "\n")

    def tree(self, path: str) -> Tree:
        if path not in self.trees:
            text = self.text(path)
            self._parsed_characters += len(text)
            tree = Tree(path, text, fold=self._parsed_characters > _UNFOLDED_CHARACTERS)
            codes = []
            for module, code in parse_pieces(path, text):
                tree.add(module.body)
                codes.append(code)
            tree.link()
            self.trees[path], self._codes[path] = tree, codes
        return self.trees[path]

    def code(self, path: str) -> list[CodeType]:
        if path == self.entry:
            self.tree(path)  # Wanted in any case, to plan its hooks.
        else:
            self.run.append(path)
        ready = self._codes.get(path) or self._foresight.take(path)
        return ready or compile_pieces(path, self.text(path))

    def compile_ahead(self, paths: list[str]) -> None:
        self.tree(self.entry)
        for path in set(paths) - {*self.run, *self._codes}:
            self._codes[path] = compile_pieces(path, self.text(path))
        self._foresight.compile_after([self.entry, *self.run, *paths])
        self._parsed_characters = 0

    def drop_trees(self) -> None:
        self.trees.clear()
        self._codes.clear()
        self._foresight.compile_after([self.entry, *self.run])
        if self._parsed_characters > _UNFOLDED_CHARACTERS:
            gc.collect()
        self._parsed_characters = 0
