"""A mod's files, as they came with its program."""

import binascii
import posixpath
import unicodedata
import zlib
from collections.abc import Mapping
from functools import cached_property
from typing import Any

_CODE_SUFFIXES = ".py", ".so", ".pyd", ".dylib", ".dll"


class Files:
    """Paths are relative to the mod's folder, which the mod knows as `root`.

    Its nearest code is in `texts`. All else stays deflated, since most of it is never read.
    """

    def __init__(self, program: Mapping[str, Any]) -> None:
        self.root: str = program.get("root") or "/mod"
        self.texts: Mapping[str, str] = program.get("files", {})
        self.packed: Mapping[str, str] = program.get("packed", {})
        self.left_out: Mapping[str, str] = program.get("leftOut", {})  # With the reason for each.
        self._sizes: dict[str, int] = {}

    def is_withheld(self, path: str) -> bool:
        """A data file that is past a limit. It must not seem absent: it may be a deny list."""
        return path in self.left_out and not path.endswith(_CODE_SUFFIXES)

    def __contains__(self, path: str) -> bool:
        return path in self.texts or path in self.packed

    def paths(self) -> list[str]:
        return [*self.texts, *self.packed]

    def read(self, path: str) -> bytes:
        if path in self.texts:
            return self.texts[path].encode()
        return zlib.decompress(binascii.a2b_base64(self.packed[path]))

    def size(self, path: str) -> int:
        if path not in self._sizes:
            self._sizes[path] = len(self.read(path))
        return self._sizes[path]

    def text(self, path: str) -> str:
        return self.texts[path] if path in self.texts else self.read(path).decode()

    @cached_property
    def folders(self) -> dict[str, dict[str, None]]:
        """The names in each folder. The mod's own has the empty path."""
        folders: dict[str, dict[str, None]] = {"": {}}
        for path in sorted([*self.paths(), *filter(self.is_withheld, self.left_out)]):
            while path:
                path, _, name = path.rpartition("/")
                folders.setdefault(path, {})[name] = None
        return folders

    def absolute(self, path: str) -> str:
        return posixpath.join(self.root, path) if path else self.root

    def relative(self, written: str) -> str | None:
        """Give the path inside the mod of one that its code wrote; None if it leads outside."""
        whole = posixpath.normpath(posixpath.join(self.root, written))
        prefix = self.root.rstrip("/") + "/"
        if not f"{whole}/".startswith(prefix):
            return None
        return unicodedata.normalize("NFC", whole[len(prefix) :])
