"""A mod's files as Python modules. The scan and the importer both look names up here."""

import gc
import posixpath
import sys
from collections.abc import Iterator, Mapping
from types import CodeType

from .parsing import compile_pieces
from .scan.tree import Tree

PACKAGE = "__mod__"  # The mod's folder is a package, so that relative imports work everywhere.
_VENDOR = "vendor/"
_STANDARD = sys.stdlib_module_names
_UNFOLDED_CHARACTERS = 64 << 10  # The source of which whole syntax trees are kept.


def _module_name(path: str, library: str = _VENDOR) -> str:
    stem = path.removeprefix(library).removesuffix(".py").replace(".", "_")
    name = stem if path.startswith(library) else f"{PACKAGE}/{stem}"
    return name.removesuffix("/__init__").replace("/", ".")


def is_package(path: str) -> bool:
    return path.rpartition("/")[2] in ("", "__init__.py")


class Sources:
    def __init__(self, entry: str, files: Mapping[str, str]) -> None:
        self.entry = entry
        self.entry_module = _module_name(entry)
        self.files = files
        # By module name. A folder without an __init__.py has the empty path.
        self.paths = {PACKAGE: ""}
        for path in files:
            if path.endswith(".py"):
                self._add(path)
        self._add(entry)
        self._roots = self.package_of(entry), PACKAGE
        # Only through that module can code tell what kind of task runs it.
        self.uses_asyncio = any("asyncio" in text for text in files.values())
        self.trees: dict[str, Tree] = {}
        self._codes: dict[str, list[CodeType]] = {}
        self._parsed_characters = 0

    def mount(self, folder: str, name: str) -> None:
        """Let a top-level module or package be imported from one of the mod's folders."""
        library = posixpath.normpath(f"/{folder}").lstrip("/")
        library += "/" if library else ""
        for path in self.files:
            if path == f"{library}{name}.py" or path.startswith(f"{library}{name}/"):
                self._add(path, library)

    def _add(self, path: str, library: str = _VENDOR) -> None:
        name = _module_name(path, library)
        if not self.paths.get(name) or is_package(path) or path == self.entry:
            self.paths[name] = path
        while (name := name.rpartition(".")[0]) and name not in self.paths:
            self.paths[name] = ""

    def package_of(self, path: str) -> str:
        name = _module_name(path)
        return name if is_package(path) else name.rpartition(".")[0]

    def root_of(self, name: str, importer: str) -> str | None:
        """Give the package of the mod's own in which an absolute import finds its module."""
        top = name.partition(".")[0]
        for root in self._roots:
            path = self.paths.get(f"{root}.{top}")
            # A bare folder does not hide the standard library; nor does a file, from itself.
            if path is not None and (path not in ("", importer) or top not in _STANDARD):
                return root
        return None

    def absolute(self, name: str, level: int, importer: str) -> str:
        if level:
            package = self.package_of(importer).rsplit(".", level - 1)[0]
            return f"{package}.{name}" if name else package
        root = None if importer.startswith(_VENDOR) else self.root_of(name, importer)
        return f"{root}.{name}" if root else name

    def own_files(self, name: str) -> Iterator[str]:
        """List the mod's own files that importing a dotted name runs."""
        prefix = ""
        for part in name.split(".") if name.startswith(PACKAGE) else ():
            prefix += part
            if prefix not in self.paths:
                return
            if path := self.paths[prefix]:
                yield path
            prefix += "."

    def text(self, path: str) -> str:
        return self.files[path].removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")

    def tree(self, path: str) -> Tree:
        if path not in self.trees:
            text = self.text(path)
            self._parsed_characters += len(text)
            tree = Tree(path, text, fold=self._parsed_characters > _UNFOLDED_CHARACTERS)
            codes = []
            for module, code in compile_pieces(path, text):
                tree.add(module.body)
                codes.append(code)
            tree.link()
            self.trees[path], self._codes[path] = tree, codes
        return self.trees[path]

    def code(self, path: str) -> list[CodeType]:
        if path == self.entry:
            self.tree(path)  # Wanted in any case, to plan its hooks.
        return self._codes.get(path) or [code for _, code in compile_pieces(path, self.text(path))]

    def drop_trees(self) -> None:
        self.trees.clear()
        self._codes.clear()
        if self._parsed_characters > _UNFOLDED_CHARACTERS:
            gc.collect()
        self._parsed_characters = 0
