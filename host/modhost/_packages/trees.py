"""A mod's files, in a folder or in a zip. Paths are relative, with forward slashes."""

import io
import itertools
import os
import re
import stat
import unicodedata
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Protocol

from modhost._base.confined import open_file, resolve_within
from modhost._base.errors import LoadError
from modhost._base.slices import sharing_the_gil
from modhost_abi.limits import Limits

SKIPPED = ("node_modules", ".git", ".venv", "__pycache__", "__MACOSX", "Icon\r")
_LONGEST_PATH = 1024
# A working folder also holds assets and build output, which only have to be stepped over.
_ENTRIES_PER_FILE = 16
_ENCRYPTED, _UTF8_NAME = 0x1, 0x800
_ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OverflowError)


class Missing(LoadError):
    def __init__(self, path: str) -> None:
        super().__init__(f"{path}: there is no such file")


class FileTree(Protocol):
    def sizes(self) -> dict[str, int]:
        """Every regular file."""

    def read(self, path: str, limit: str) -> bytes:
        """A file no larger than the field of `Limits` named, or `LoadError`."""


def check_size(path: str, size: int, limits: Limits, limit: str) -> None:
    if size > (most := getattr(limits, limit)):
        raise LoadError(f"{path}: it is over Limits.{limit}, {most:,} bytes; make it smaller")


def composed(path: str) -> str:
    """macOS spells accents in file names differently from the way that editors type them."""
    return unicodedata.normalize("NFC", path)


def _skipped(name: str) -> bool:
    return name in SKIPPED or name.startswith("._")


class Folder:
    def __init__(self, root: str, limits: Limits) -> None:
        self._root = os.path.realpath(root)
        self._limits = limits
        self._spellings: dict[str, str] = {}

    def sizes(self) -> dict[str, int]:
        most = self._limits.package_files * _ENTRIES_PER_FILE
        found = list(itertools.islice(self._walk(), most + 1))
        if len(found) > most:
            raise LoadError(
                f"the folder has over {most:,} entries, too many for Limits.package_files; "
                "move the mod to a folder of its own"
            )
        self._spellings = {composed(path): path for path, _ in found}
        return {composed(path): size for path, size in found if size is not None}

    def read(self, path: str, limit: str) -> bytes:
        for spelling in (self._spellings.get(path, path), unicodedata.normalize("NFD", path)):
            try:
                return self._read(spelling, limit)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError as error:
                raise LoadError(f"{path}: it cannot be read: {error.strerror}") from None
        raise Missing(path)

    def _read(self, path: str, limit: str) -> bytes:
        real = resolve_within(os.path.join(self._root, path), [self._root])
        if real is None:
            raise LoadError(f"{path}: it links out of the mod's folder; copy the file in")
        with open_file(real) as file:
            size = os.fstat(file.fileno()).st_size
            check_size(path, size, self._limits, limit)
            return file.read(size)

    def _walk(self) -> Iterator[tuple[str, int | None]]:
        """Each entry, with its size if it is a regular file of the mod."""
        pending: list[tuple[str, tuple[str, ...]]] = [("", (self._root,))]
        while pending:
            prefix, trail = pending.pop()
            with suppress(OSError), os.scandir(trail[-1]) as entries:
                for entry in entries:
                    path, size = prefix + entry.name, None
                    if len(path) <= _LONGEST_PATH and (real := self._target(entry)):
                        if os.path.isdir(real) and real not in trail:
                            pending.append((f"{path}/", (*trail, real)))
                        elif os.path.isfile(real):
                            size = entry.stat().st_size
                    yield path, size

    def _target(self, entry: os.DirEntry[str]) -> str | None:
        if _skipped(entry.name) or re.search(r"[\x00-\x1f\ud800-\udfff]", entry.name):
            return None
        return resolve_within(entry.path, [self._root]) if entry.is_symlink() else entry.path


class Archive:
    """A zip, checked as a whole and then read in memory."""

    def __init__(self, data: bytes, limits: Limits) -> None:
        self._limits = limits
        # Counted by signature, because `zipfile` builds its whole index before it can be asked.
        if data.count(b"PK\x01\x02") > limits.package_files:
            raise LoadError(
                f"the zip has over {limits.package_files:,} entries (Limits.package_files); "
                "pack only the mod's own files"
            )
        try:
            self._zip = zipfile.ZipFile(io.BytesIO(data))
        except _ZIP_FAULTS as error:
            raise LoadError(f"the zip is damaged ({error}); pack it again") from None
        entries = self._zip.infolist()
        check_size("the unpacked zip", sum(e.file_size for e in entries), limits, "zip_bytes")
        starts = {entry.header_offset for entry in entries}
        if len(starts) < len(entries) or sum(entry.compress_size for entry in entries) > len(data):
            raise LoadError("the zip is damaged (its entries overlap); pack it again")
        self._files: dict[str, zipfile.ZipInfo] = {}
        for entry in sharing_the_gil(entries):
            self._add(entry)

    def enter(self, prefix: str) -> None:
        """Make a folder inside the zip its root."""
        self._files = {
            path.removeprefix(prefix): entry
            for path, entry in self._files.items()
            if path.startswith(prefix)
        }

    def sizes(self) -> dict[str, int]:
        return {path: entry.file_size for path, entry in self._files.items()}

    def read(self, path: str, limit: str) -> bytes:
        if (entry := self._files.get(path)) is None:
            raise Missing(path)
        check_size(path, entry.file_size, self._limits, limit)
        try:
            with self._zip.open(entry) as file:
                # With a size, no more is inflated than the entry owned up to.
                return file.read(entry.file_size + 1)
        except _ZIP_FAULTS as error:
            raise LoadError(f"{path}: its entry is damaged ({error}); pack it again") from None

    def _add(self, entry: zipfile.ZipInfo) -> None:
        name = _entry_name(entry)
        parts = [part for part in name.split("/") if part not in ("", ".")]
        plain = name.removesuffix("\r")  # Finder keeps a folder's picture in "Icon\r".
        if len(name) > _LONGEST_PATH or ".." in parts or re.search(r"^/|^\w:|[\x00-\x1f]", plain):
            raise LoadError(f"the zip's entry {name!r:.200} is not a plain path inside it")
        if not parts or name.endswith("/") or any(map(_skipped, parts)):
            return
        path = "/".join(parts)
        if path in self._files:
            raise LoadError(f"{path}: it is in the zip twice; pack it again")
        if entry.flag_bits & _ENCRYPTED:
            raise LoadError(f"{path}: it is encrypted; pack the zip without a password")
        if stat.S_ISLNK(entry.external_attr >> 16):
            raise LoadError(f"{path}: it is a symbolic link; pack the file itself")
        # `zipfile` cannot bound the output of the other methods.
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise LoadError(f"{path}: its compression is not supported; pack it with Deflate")
        self._files[path] = entry


def _entry_name(entry: zipfile.ZipInfo) -> str:
    name = entry.orig_filename
    if not entry.flag_bits & _UTF8_NAME:
        # Finder writes UTF-8 without saying so.
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    # Composing a long run of accents takes quadratic time, and holds the GIL.
    return composed(name.replace("\\", "/")) if len(name) <= _LONGEST_PATH else name
