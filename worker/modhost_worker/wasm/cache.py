"""Compiled runtimes on disk. Loading one runs native code, so the folder must be trustworthy.

An entry is one file, NAME-KEY-CHECKSUM, so a single rename publishes both content and checksum.
Nothing in it is secret: anyone may read it, which lets root prepare a cache for a service user.
"""

import functools
import grp
import mmap
import os
import pwd
import re
import stat
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import wasmtime
import xxhash

from modhost_worker import system
from modhost_worker.wasm.engine import new_engine

_REMEDY = "set MODHOST_CACHE to a folder that only you can write"
_UNUSED_SECONDS = 30 * 24 * 3600


class CacheError(Exception):
    """The cache cannot be trusted, or lacks an entry and cannot be written."""


def cached(
    name: str, key_parts: Iterable[bytes], build: Callable[[Path], None], announce: str = ""
) -> Path:
    """Return the file for this key, first calling `build(path)` to write it if need be."""
    folder = _folder()
    stem = f"{name}-{_key(key_parts)}"
    try:
        _make_trusted(folder)
        if (entry := _find(folder, stem)) is None:
            if announce and os.access(folder, os.W_OK):  # Also when another process is building.
                print(announce, file=sys.stderr, flush=True)
            entry = _build(folder, stem, build)
            _prune(folder, name, stem)
        return entry
    except OSError as error:
        raise CacheError(
            f"cannot read or build {name} in the cache {folder} ({error}); "
            f"run `modhost prepare` as the folder's owner, or {_REMEDY}"
        ) from error


def wheel_version(module_file: str, name: str) -> bytes:
    """For a key. It is read from a folder's name, since importlib.metadata is slow to import."""
    entries = os.listdir(os.path.dirname(os.path.dirname(module_file)))
    return " ".join(sorted(each for each in entries if each.startswith(f"{name}-"))).encode()


def read_sources(folder: Path, suffix: str) -> dict[str, bytes]:
    """For a key: the files below `folder`, by their paths from it, in a fixed order."""
    sources, start = {}, len(str(folder)) + 1
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if name != "__pycache__")
        for name in sorted(name for name in names if name.endswith(suffix)):
            with open(path := f"{parent}/{name}", "rb", buffering=0) as file:
                sources[path[start:]] = file.read()
    return sources


def _folder() -> Path:
    if not (folder := os.environ.get("MODHOST_CACHE")):
        import platformdirs

        folder = platformdirs.user_cache_dir("modhost")
    return Path(os.path.realpath(folder))


def _key(parts: Iterable[bytes]) -> str:
    digest = xxhash.xxh3_128(_engine_fingerprint())
    for part in parts:
        digest.update(len(part).to_bytes(8))
        digest.update(part)
    return digest.hexdigest()


@functools.cache
def _engine_fingerprint() -> bytes:
    # A compiled module records the engine's settings and the CPU features that it may use, but
    # only the major version.
    with new_engine(parallel=False) as engine, wasmtime.Module(engine, "(module)") as module:
        settings = bytes(module.serialize())
    return settings + wheel_version(wasmtime.__file__, "wasmtime")


def _make_trusted(folder: Path) -> None:
    for path in (*reversed(folder.parents), folder):
        if not path.exists():
            path.mkdir(0o700, exist_ok=True)
            path.chmod(0o755)
        _check_trusted(path, above=path != folder)


def _check_trusted(path: Path, *, above: bool = False) -> None:
    """Whoever can write a folder above the cache can swap the cache for another."""
    status = path.lstat()
    writers = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    if above and status.st_mode & stat.S_ISVTX:
        writers = 0
    if writers == stat.S_IWGRP and _is_personal_group(status.st_gid) and not system.has_acl(path):
        writers = 0
    if status.st_uid not in (0, os.geteuid()):
        fault = f"{path} belongs to another user; change its owner"
    elif writers:
        fault = f"other users can write {path}; run `chmod go-w` on it"
    else:
        return
    raise CacheError(f"the cache holds native code, and {fault}, or {_REMEDY}")


def _is_personal_group(gid: int) -> bool:
    """Many systems give each user a group of their own, and a umask that lets it write."""
    try:
        user, group = pwd.getpwuid(os.geteuid()), grp.getgrgid(gid)
    except KeyError:
        return False
    # Root's group is not its own: container platforms run any user in it.
    return gid != 0 and group.gr_name == user.pw_name and set(group.gr_mem) <= {user.pw_name}


def _entries(folder: Path, stem: str) -> list[Path]:
    return [folder / name for name in os.listdir(folder) if name.startswith(f"{stem}-")]


def _find(folder: Path, stem: str) -> Path | None:
    for path in _entries(folder, stem):
        _check_trusted(path)
        if path.name == f"{stem}-{_checksum(path)}":
            return path
    return None


def _prune(folder: Path, name: str, newest: str) -> None:
    """Remove this runtime's other entries, unless read lately: another install may share them."""
    for path in folder.iterdir():
        match = re.match(rf"{re.escape(name)}-[0-9a-f]{{32}}\b", path.name)
        if match and match[0] != newest:
            with suppress(OSError):
                status = path.lstat()
                if max(status.st_atime, status.st_mtime) < time.time() - _UNUSED_SECONDS:
                    path.unlink()


def _checksum(path: Path) -> str:
    """Finds damage, not forgery: only a trusted user can write here."""
    with path.open("rb", buffering=0) as file:
        if not (size := os.fstat(file.fileno()).st_size):
            return xxhash.xxh3_128_hexdigest(b"")  # An empty file cannot be mapped.
        with mmap.mmap(file.fileno(), size, prot=mmap.PROT_READ) as content:
            return xxhash.xxh3_128_hexdigest(content)


def _build(folder: Path, stem: str, build: Callable[[Path], None]) -> Path:
    import shutil  # Both are slow to import, and a warm start needs neither.

    import filelock

    with filelock.FileLock(folder / f"{stem}.lock", mode=0o600):
        if built_meanwhile := _find(folder, stem):
            return built_meanwhile
        for damaged in _entries(folder, stem):
            damaged.unlink()
        scratch = folder / f"{stem}.building"
        shutil.rmtree(scratch, ignore_errors=True)  # Left by a builder that was killed.
        scratch.mkdir(0o700)
        try:
            build(draft := scratch / "draft")
            draft.chmod(0o644)
            return draft.replace(folder / f"{stem}-{_checksum(draft)}")
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
