"""`open` and the reading half of `os`, over the mod's own files.

`pathlib`, `glob`, `os.path`, `importlib.resources` and `importlib.metadata` are written on these.
"""

import _io
import builtins
import codecs
import errno
import io
import os
import posix
import posixpath
import stat
import tokenize
import zlib
from collections.abc import Iterator
from typing import IO, Any

from .files import Files

READ_ONLY = "a mod only reads its own files; use api.fs.read, api.fs.write or api.store"

_files = Files({})


def mount(files: Files) -> None:
    global _files
    _files = files


def install() -> None:
    for owner in builtins, io, _io:
        vars(owner)["open"] = _open
    for owner in io, _io:
        vars(owner)["open_code"] = lambda path: _open(path, "rb")
    vars(tokenize)["_builtin_open"] = _open
    for owner in os, posix:
        vars(owner).update(
            stat=_stat,
            lstat=_stat,
            access=_access,
            listdir=_listdir,
            scandir=_Entries,
            getcwd=lambda: _files.root,
        )


def _find(written: Any) -> str:
    """Give the mod's path for a file or a folder that it has, or raise as the system would."""
    name = "" if isinstance(written, int) else os.fsdecode(written)
    path = _files.relative(name) if name else None
    if path is None:
        raise FileNotFoundError(errno.ENOENT, f"No such file or directory ({READ_ONLY})", name)
    if path in _files or path in _files.folders or _files.is_withheld(path):
        return path
    why = _files.left_out.get(path) or _nearest(path)
    raise FileNotFoundError(errno.ENOENT, f"No such file or directory ({why})", name)


def _nearest(path: str) -> str:
    name = posixpath.basename(path)
    for folder, names in _files.folders.items():
        if name in names:
            return f"the mod has {posixpath.join(folder, name)}; paths start at its folder"
    return READ_ONLY


def _open(
    file: Any,
    mode: str = "r",
    buffering: int = -1,
    encoding: str | None = None,
    errors: str | None = None,
    newline: str | None = None,
    closefd: bool = True,
    opener: object = None,
) -> IO[Any]:
    if set(mode) - set("rbt"):
        raise PermissionError(errno.EACCES, READ_ONLY, file)
    path = _find(file)
    if _files.is_withheld(path):
        raise OSError(errno.EFBIG, _files.left_out[path], os.fspath(file))
    if path not in _files:
        raise IsADirectoryError(errno.EISDIR, "Is a directory", os.fspath(file))
    content = io.BytesIO(_files.read(path))
    vars(content).update(name=os.fspath(file), mode="rb")
    reader = io.BufferedReader(content)
    if "b" in mode:
        return reader
    if encoding is None or encoding == "locale" or codecs.lookup(encoding).name == "utf-8":
        encoding = "utf-8-sig"  # A file that was saved with a byte-order mark reads like any other.
    text = io.TextIOWrapper(reader, encoding, errors, newline)
    vars(text)["mode"] = mode
    return text


def _stat(path: Any, **_: object) -> os.stat_result:
    try:
        found = _find(path)
    except FileNotFoundError:
        # Resolving a path looks at each folder above the mod's.
        if isinstance(path, int) or not _files.root.startswith(f"{os.fsdecode(path)}/"):
            raise
        found = ""
    is_file = found not in _files.folders
    mode = stat.S_IFREG | 0o444 if is_file else stat.S_IFDIR | 0o555
    size = _files.size(found) if found in _files else 0
    times = {f"st_{kind}time_ns": 0 for kind in "amc"}
    return os.stat_result((mode, zlib.crc32(found.encode()), 1, 1, 0, 0, size, 0, 0, 0), times)


def _access(path: Any, mode: int, **_: object) -> bool:
    return not mode & os.W_OK and os.path.exists(path)


def _listdir(path: Any = None) -> list[str]:
    found = _find("." if path is None else path)
    if found not in _files.folders:
        raise NotADirectoryError(errno.ENOTDIR, "Not a directory", os.fspath(path))
    return list(_files.folders[found])


class _Entry:
    """An `os.DirEntry`."""

    def __init__(self, folder: str, name: str) -> None:
        self.name = name
        self.path = posixpath.join(folder, name)

    def __fspath__(self) -> str:
        return self.path

    def is_file(self, **_: object) -> bool:
        return _find(self.path) not in _files.folders

    def is_dir(self, **_: object) -> bool:
        return not self.is_file()

    def is_symlink(self) -> bool:
        return False

    is_junction = is_symlink

    def stat(self, **_: object) -> os.stat_result:
        return _stat(self.path)


class _Entries(Iterator[_Entry]):
    """What `os.scandir` gives."""

    def __init__(self, path: Any = None) -> None:
        self._folder = "." if path is None else os.fsdecode(path)
        self._names = iter(_listdir(self._folder))

    def __next__(self) -> _Entry:
        return _Entry(self._folder, next(self._names))

    def __enter__(self) -> "_Entries":
        return self

    def close(self, *_: object) -> None:
        self._names = iter(())

    __exit__ = close
