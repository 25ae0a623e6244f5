"""Work that is done early, and so once for all the clones of a mod, where no mod can tell."""

import ast
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from .parsing import parse_pieces
from .sources import PACKAGE, Sources

# The functions of `re` that take a pattern first, and how many arguments come before any flags.
_ARGUMENTS = dict.fromkeys(("match", "fullmatch", "search", "findall", "finditer", "split"), 2)
_ARGUMENTS |= {"sub": 3, "subn": 3}
_MOST_PATTERNS, _LONGEST_PATTERN = 32, 300


def compile_patterns(sources: Sources) -> None:
    """Fill the cache of `re`. Compiling a pattern takes many times as long as a whole hook."""
    for pattern in islice(_literal_patterns(sources), _MOST_PATTERNS):
        # One that is wrong, or would warn, is left to do so when it is used.
        with suppress(Exception), warnings.catch_warnings(action="error"):
            re.compile(pattern)


def _literal_patterns(sources: Sources) -> Iterator[str]:
    for tree in sources.trees.values():
        for name, count in _ARGUMENTS.items():
            for call in tree.calls.get(name, ()):
                match call:
                    case ast.Call(ast.Attribute(ast.Name("re")), [ast.Constant(str(text)), *_], []):
                        if len(call.args) == count and len(text) <= _LONGEST_PATTERN:
                            yield text


def import_leading(sources: Sources) -> None:
    """Import the libraries that loading would import first of all, in the same order.

    A mod whose top level reads the clock must run it in every session. Its libraries need not.
    """
    _import_before(sources, sources.entry_module, set())


def _import_before(sources: Sources, module: str, seen: set[str]) -> bool:
    """Follow the files of one of the mod's modules. False where their own code would begin."""
    for path in sources.own_files(module):
        if path not in seen:
            seen.add(path)
            if not all(_follow(sources, each, path, seen) for each in _statements(sources, path)):
                return False
    return True


def _statements(sources: Sources, path: str) -> Iterator[ast.stmt]:
    for piece, _ in parse_pieces(path, sources.text(path)):
        yield from piece.body


def _follow(sources: Sources, statement: ast.stmt, path: str, seen: set[str]) -> bool:
    wanted: list[tuple[str, list[str]]]
    match statement:
        case ast.Import(names):
            wanted = [(sources.absolute(alias.name, 0, path), []) for alias in names]
        case ast.ImportFrom(module, names, level):
            members = [alias.name for alias in names]
            wanted = [(sources.absolute(module or "", level, path), members)]
        case _:
            return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    for name, members in wanted:
        if not name.startswith(PACKAGE):
            __import__(name, fromlist=members)
            continue
        modules = name, *(f"{name}.{member}" for member in members)
        if not all(_import_before(sources, each, seen) for each in modules):
            return False
    return True
