"""Which files go into a mod's zip."""

import posixpath
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import NamedTuple

import orjson

from modhost._packages.manifest import HOOKS, MANIFEST, Manifest, parse_manifest, parse_object
from modhost._packages.packing import javascript, python
from modhost._packages.packing.tools import Files
from modhost._packages.reading import SCRIPT_SUFFIXES, TEST_SUFFIXES, VENDOR, find_entry, is_hidden
from modhost._packages.trees import Folder
from modhost_abi.limits import Limits

_FOR_THE_AUTHOR = (
    *("tests/*", "test_*.py", "conftest.py"),
    *(f"*{suffix}" for suffix in TEST_SUFFIXES),
    *("modhost.d.ts", "tsconfig.json", "package-lock.json"),
)
_NOTICES = ("README*", "LICENSE*", "NOTICE*")


class Contents(NamedTuple):
    manifest: Manifest
    files: Files
    tests: Files  # What `modhost test` needs besides.


def gather(folder: Path, limits: Limits, *, with_tests: bool, trusted: bool) -> Contents:
    """Only a `trusted` mod may have packages built, or bring its own tools and their settings."""
    tree = Folder(str(folder), limits)
    manifest, _ = parse_manifest(tree.read(MANIFEST, "file_bytes"))
    entry = find_entry(tree)
    needed = {MANIFEST, HOOKS, entry}
    paths = _own_paths(tree)
    contract = {posixpath.normpath(manifest.types or ".")} & paths
    if entry.endswith(".wasm"):
        paths = {path for path in paths if _matches(path, _NOTICES)} | contract
    elif entry.endswith(".py") and python.REQUIREMENTS in paths:
        paths = {path for path in paths if not path.startswith(VENDOR)}
    own = {path: tree.read(path, "zip_bytes") for path in sorted(paths | needed)}
    unwanted = {path for path in own if is_for_the_author(path)} - needed - contract
    files = {path: own[path] for path in own.keys() - unwanted}
    tests = {path: own[path] for path in unwanted if with_tests}
    if entry.endswith(".py") and python.REQUIREMENTS in own:
        files |= python.vendored(folder) if trusted else python.wheels(own[python.REQUIREMENTS])
    elif entry.endswith(SCRIPT_SUFFIXES) and javascript.dependencies(own.get(javascript.PACKAGE)):
        bundle = f"{posixpath.splitext(entry)[0]}.bundle.js"
        files = {p: files[p] for p in files if p in contract or not p.endswith(SCRIPT_SUFFIXES)}
        modules = {"modules": [posixpath.relpath(bundle, posixpath.dirname(HOOKS))]}
        files[HOOKS] = orjson.dumps(parse_object(HOOKS, own[HOOKS]) | modules)
        with javascript.installed(folder, own, may_install=trusted) as place:
            esbuild = javascript.find_esbuild(place if trusted else None)
            bundled = partial(javascript.bundled, esbuild, place, trusted=trusted)
            files |= bundled(entry, bundle, files, limits)
            for path in [path for path in tests if path.endswith(TEST_SUFFIXES)]:
                tests |= bundled(path, path, own, limits)
    return Contents(manifest, files, tests)


def is_for_the_author(path: str) -> bool:
    return _matches(path, _FOR_THE_AUTHOR)


def _own_paths(tree: Folder) -> set[str]:
    """Without hidden files such as `.env`, virtual environments, and archives that were built."""
    paths = tree.sizes()
    environments = tuple(p.removesuffix("pyvenv.cfg") for p in paths if p.endswith("/pyvenv.cfg"))
    return {
        path
        for path in paths
        if not is_hidden(path)
        and not path.startswith(environments)
        and (path.startswith(VENDOR) or not path.endswith((".zip", ".whl")))
    }


def _matches(path: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(path, pattern) for pattern in patterns)
