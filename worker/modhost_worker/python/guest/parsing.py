"""Parses and compiles a file piece by piece.

CPython's parser needs some 200 bytes for each byte of source, and a syntax tree half of that. A
large file fits in a sandbox only if little of it is in either form at any one time.
"""

import __future__

import ast
import re
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

_PIECE_CHARACTERS = 16 << 10
_STATEMENT = re.compile(r"\n(?!else|elif|except|finally)(?=[A-Za-z_@])")
_POSTPONED = __future__.annotations.compiler_flag


def parse_pieces(path: str, text: str) -> Iterator[tuple[ast.Module, CodeType]]:
    """Yield runs of top-level statements, which are to be executed in turn."""
    return _pieces(path, text, lambda piece: ast.parse(piece, path))


def compile_pieces(path: str, text: str) -> list[CodeType]:
    """The same without the syntax trees, which cost more to make than the code."""
    return [code for _, code in _pieces(path, text, str)]


def _pieces(path: str, text: str, parse: Callable[[str], Any]) -> Iterator[tuple[Any, CodeType]]:
    start = lines = flags = 0
    size = _PIECE_CHARACTERS
    while start < len(text):
        cut = _STATEMENT.search(text, start + size)
        end = cut.end() if cut else len(text)
        try:
            piece = parse("\n" * lines + text[start:end])
            code = compile(piece, path, "exec", flags, dont_inherit=True)
        except SyntaxError:
            if not cut:
                raise
            size = 2 * (end - start)  # The cut may have been inside a string or brackets.
            continue
        yield piece, code
        flags = code.co_flags & _POSTPONED
        lines += text.count("\n", start, end)
        start, size = end, _PIECE_CHARACTERS
