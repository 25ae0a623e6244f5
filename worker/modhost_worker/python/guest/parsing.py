"""Parses and compiles a file piece by piece.

CPython's parser needs some 200 bytes for each byte of source, and a syntax tree half of that. A
large file fits in a sandbox only if little of it is in either form at any one time.
"""

import __future__

import ast
import re
from collections.abc import Iterator
from types import CodeType

_PIECE_CHARACTERS = 16 << 10
_STATEMENT = re.compile(r"\n(?!else|elif|except|finally)(?=[A-Za-z_@])")
_POSTPONED = __future__.annotations.compiler_flag


def compile_pieces(path: str, text: str) -> Iterator[tuple[ast.Module, CodeType]]:
    """Yield runs of top-level statements, which are to be executed in turn."""
    start = lines = flags = 0
    size = _PIECE_CHARACTERS
    while start < len(text):
        cut = _STATEMENT.search(text, start + size)
        end = cut.end() if cut else len(text)
        try:
            module = ast.parse("\n" * lines + text[start:end], path)
        except SyntaxError:
            if not cut:
                raise
            size = 2 * (end - start)  # The cut may have been inside a string or brackets.
            continue
        code = compile(module, path, "exec", flags, dont_inherit=True)
        yield module, code
        flags = code.co_flags & _POSTPONED
        lines += text.count("\n", start, end)
        start, size = end, _PIECE_CHARACTERS
