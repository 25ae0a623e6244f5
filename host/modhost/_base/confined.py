"""Reaching files without leaving a folder.

A path is resolved first, and checked. It is then walked one directory descriptor at a time,
following no link, so a link that is swapped in after the check fails the walk.
"""

import errno
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

_PASS_THROUGH = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
_LONGEST_PATH = 4096


def resolve_within(path: str, folders: Iterable[str | os.PathLike[str]]) -> str | None:
    """The real path of `path`, or None if that is in none of `folders`."""
    if len(path) > _LONGEST_PATH:
        raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG))
    real = os.path.realpath(path)
    roots = (os.path.realpath(folder) for folder in folders)
    return real if any(os.path.commonpath((real, root)) == root for root in roots) else None


@contextmanager
def parent_of(real: str, *, create: bool = False) -> Iterator[tuple[int, str]]:
    """A descriptor of the folder that holds the real path, and the name to use with it."""
    *steps, name = [part for part in real.split("/") if part] or ["."]
    folder = os.open("/", _PASS_THROUGH)
    try:
        for step in steps:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(step, dir_fd=folder)
            outer, folder = folder, os.open(step, _PASS_THROUGH, dir_fd=folder)
            os.close(outer)
        yield folder, name
    finally:
        os.close(folder)


def status(real: str) -> os.stat_result:
    with parent_of(real) as (folder, name):
        return os.stat(name, dir_fd=folder, follow_symlinks=False)


@contextmanager
def open_folder(real: str) -> Iterator[int]:
    with parent_of(real) as (folder, name):
        descriptor = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def open_file(real: str, *, write: bool = False) -> Iterator[BinaryIO]:
    """Open a regular file. Writing empties it, and makes it and its parents if need be."""
    flags = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
    flags |= os.O_WRONLY | os.O_CREAT | os.O_TRUNC if write else os.O_RDONLY
    with parent_of(real, create=write) as (folder, name):
        # Merely opening a device or a FIFO has effects, so look before as well as after.
        with suppress(FileNotFoundError):
            _require_regular(os.stat(name, dir_fd=folder, follow_symlinks=False))
        descriptor = os.open(name, flags, 0o666, dir_fd=folder)
    try:
        _require_regular(os.fstat(descriptor))
        with open(descriptor, "wb" if write else "rb", closefd=False) as file:
            yield file
    finally:
        os.close(descriptor)


def _require_regular(found: os.stat_result) -> None:
    if stat.S_ISDIR(found.st_mode):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
    if not stat.S_ISREG(found.st_mode):
        raise OSError(errno.EINVAL, "Not a regular file")
