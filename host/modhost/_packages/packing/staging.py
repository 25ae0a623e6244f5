"""A copy of a mod with its dependencies, for trying it out before it is packed."""

import atexit
import codecs
import functools
import hashlib
import os
import re
import shutil
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import msgspec

from modhost._base.errors import LoadError
from modhost._packages.packing import javascript, python
from modhost._packages.packing.contents import gather, is_for_the_author
from modhost._packages.packing.tools import write
from modhost._packages.reading import SCRIPT_SUFFIXES, VENDOR, find_entry
from modhost._packages.trees import Folder
from modhost_abi.limits import Limits

_PYTHON_IMPORT = re.compile(
    rb"^[ \t]*(?:import[ \t]+(\w[\w., \t]*)|from[ \t]+(\w+)[\w.]*[ \t]+import\b)", re.MULTILINE
)
_FIRST_NAME = re.compile(rb"(?:^|,)[ \t]*(\w+)")
_SCRIPT_IMPORT = re.compile(rb"""\b(?:from|import|require)[\s(]*["']((?:@[^/"']+/)?[^/"']+)""")
_TYPE_IMPORT = re.compile(rb"""\bimport type\b[^"']*["']""")
_NO_PACKAGES = {b".", b"..", b"claude-code", b"modhost"}


def staged(path: str, limits: Limits, *, with_tests: bool = False) -> str:
    """`path` itself, unless it is a folder that imports a dependency. This blocks.

    The mod may be a stranger's, so nothing that it names or holds is run outside the sandbox.
    """
    if not os.path.isdir(path) or not _lacks_dependencies(Folder(os.path.abspath(path), limits)):
        return path
    folder = Path(path).resolve()
    contents = gather(folder, limits, with_tests=with_tests, trusted=False)
    files = contents.files | contents.tests
    digest = hashlib.sha256(msgspec.msgpack.encode(files, order="deterministic")).hexdigest()
    if not (copy := _scratch() / digest / folder.name).exists():
        write(files, copy)
    return str(copy)


@functools.cache
def _scratch() -> Path:
    folder = tempfile.mkdtemp(prefix="modhost-staged-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _lacks_dependencies(tree: Folder) -> bool:
    """Many a mod lists packages only for its tools, and must not wait for those."""
    try:
        entry, paths = find_entry(tree), tree.sizes()
        is_python = entry.endswith(".py") and python.REQUIREMENTS in paths
        if not is_python and not (entry.endswith(SCRIPT_SUFFIXES) and javascript.PACKAGE in paths):
            return False
        code = {
            path: tree.read(path, "zip_bytes")
            for path in paths
            if path.endswith(".py" if is_python else SCRIPT_SUFFIXES)
            and not path.startswith(VENDOR)
            and not is_for_the_author(path)
        }
    except LoadError:
        return False  # Loading it says what is wrong.
    return _lacks_a_module(code, paths) if is_python else _lacks_a_package(code, tree)


def _lacks_a_package(code: dict[str, bytes], tree: Folder) -> bool:
    texts = (_TYPE_IMPORT.sub(b"", text) for text in code.values())
    imported = {name for text in texts for name in _SCRIPT_IMPORT.findall(text)} - _NO_PACKAGES
    if not imported:
        return False  # A host never reads package.json, so a fault in it does not matter.
    listed = javascript.dependencies(tree.read(javascript.PACKAGE, "file_bytes"))
    return any(name.encode() in imported for name in listed)


def _lacks_a_module(code: dict[str, bytes], paths: Iterable[str]) -> bool:
    """A folder of data, a part of a vendored package or the importer may have a library's name."""
    vendored = (path.split("/")[1] for path in paths if path.startswith(VENDOR))
    libraries = {"modhost", *sys.stdlib_module_names, *(n.removesuffix(".py") for n in vendored)}
    owners = defaultdict(set)
    for path in code:
        for name in path.removesuffix(".py").split("/"):
            owners[name].add(path)
    for path, text in code.items():
        for plain, origin in _PYTHON_IMPORT.findall(text.removeprefix(codecs.BOM_UTF8)):
            for name in map(bytes.decode, _FIRST_NAME.findall(plain or origin)):
                is_itself = owners[name] == {path} and f"/{path}".endswith(f"/{name}.py")
                if name not in libraries and (is_itself or not owners[name]):
                    return True
    return False
