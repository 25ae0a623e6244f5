"""Compiles, while a mod loads, the files that its hooks are likely to import later.

Otherwise each session compiles them again, which is most of what such an import costs. Nothing is
run, so a wrong guess shows only in the time of the first load.
"""

import marshal
import re
import warnings
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import CodeType
from typing import Protocol

from .parsing import compile_pieces

_MOST_CHARACTERS = 256 << 10
_IMPORT = r"(?:import ([\w.]+)|from (\.*)([\w.]*) import (\([^)]*|.*))"
_ANY_IMPORT, _TOP_IMPORT = re.compile(rf"\n[ \t]*{_IMPORT}"), re.compile(rf"\n{_IMPORT}")
_WORD, _QUOTED_WORD = re.compile(r"\w+"), re.compile(r"""["'](\w+)["']""")


class Modules(Protocol):
    paths: dict[str, str]

    def text(self, path: str) -> str: ...
    def absolute(self, name: str, level: int, importer: str) -> str: ...
    def is_own(self, path: str) -> bool: ...


class Foresight:
    def __init__(self, modules: Modules) -> None:
        self._modules = modules
        self._codes: dict[str, bytes] = {}  # Deflated, since they may never be needed.
        self._is_done = False

    def take(self, path: str) -> list[CodeType] | None:
        packed = self._codes.pop(path, None)
        return marshal.loads(zlib.decompress(packed)) if packed else None

    def compile_after(self, loaded: list[str]) -> None:
        """`loaded` are the files that the load imports. Only the first call does anything."""
        modules, seen, room = self._modules, set(loaded), _MOST_CHARACTERS
        was_done, self._is_done = self._is_done, True
        if was_done or not any(p.endswith(".py") and p not in seen for p in modules.paths.values()):
            return
        own = {path: modules.text(path) for path in loaded if modules.is_own(path)}
        likely = [path for each in own.items() for path in self._imported(_ANY_IMPORT, *each)]
        likely += self._named_in(own)
        for path in likely:  # It grows while it is read.
            if path.endswith(".py") and path not in seen and room > 0:
                seen.add(path)
                # One that is wrong, or would warn, is left to do so when it is imported.
                with suppress(Exception), warnings.catch_warnings(action="error"):
                    room -= len(text := modules.text(path))
                    self._codes[path] = zlib.compress(marshal.dumps(compile_pieces(path, text)), 1)
                    likely += self._imported(_TOP_IMPORT, path, text)

    def _named_in(self, texts: Mapping[str, str]) -> Iterator[str]:
        """Libraries import a dialect, a language or a plugin when they are given its name."""
        words = {word.lower() for text in texts.values() for word in _QUOTED_WORD.findall(text)}
        for name, path in self._modules.paths.items():
            if name.rpartition(".")[2].lower() in words and not self._modules.is_own(path):
                yield path

    def _imported(self, statement: re.Pattern[str], path: str, text: str) -> Iterator[str]:
        paths = self._modules.paths
        for plain, dots, origin, members in statement.findall(f"\n{text}"):
            name = self._modules.absolute(plain or origin, len(dots), path)
            names = [f"{name}.{member}" for member in _WORD.findall(members)]
            while name:
                names.append(name)
                name = name.rpartition(".")[0]
            yield from (paths[each] for each in reversed(names) if each in paths)
