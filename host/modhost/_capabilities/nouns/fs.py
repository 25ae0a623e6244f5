"""`$.fs`, confined to the granted folders."""

import base64
import errno
import os
import stat as modes
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Annotated, Any, Literal

import msgspec

from modhost._base import confined
from modhost._base.errors import CallError
from modhost._base.grants import Grants, remedy
from modhost._capabilities.arguments import shaped
from modhost._capabilities.capability import ApiCall, Capability, Context, Fields
from modhost_abi.limits import Limits
from modhost_abi.values import MAX_INTEGER, Value

_Count = Annotated[int, msgspec.Meta(ge=0, le=MAX_INTEGER)]
_ENTRY_BYTES = 80  # What an entry of a listing takes as JSON, besides its name.


class _Path(msgspec.Struct):
    path: str


class _Read(_Path):
    form: Literal["text", "bytes"] = msgspec.field(default="text", name="as")
    offset: _Count | None = None
    length: _Count | None = None


class _Write(_Path):
    text: str


class _Stat(_Path):
    resolve: bool | None = None


def read(e: Mapping[str, Any], grants: Grants, limits: Limits) -> str | dict[str, str]:
    call = shaped(e, _Read)
    wanted = limits.fs_bytes + 1 if call.length is None else min(call.length, limits.fs_bytes + 1)
    with _reach(call.path, "fs.read", grants) as real, confined.open_file(real) as file:
        file.seek(call.offset or 0)
        data = file.read(wanted)
    _check_size(len(data), call.path, limits, "read it in parts, with offset and length")
    if call.form == "bytes":
        return {"base64": base64.b64encode(data).decode()}
    return data.decode(errors="replace")


def write(e: Mapping[str, Any], grants: Grants, limits: Limits) -> None:
    call = shaped(e, _Write)
    data = call.text.encode()
    _check_size(len(data), f"the text for {call.path}", limits, "write less")
    with (
        _reach(call.path, "fs.write", grants) as real,
        confined.open_file(real, write=True) as file,
    ):
        file.write(data)


def list_(e: Mapping[str, Any], grants: Grants, limits: Limits) -> list[dict[str, Any]]:
    path = shaped(e, _Path).path
    listing: list[dict[str, Any]] = []
    size = 0
    with (
        _reach(path, "fs.list", grants) as real,
        confined.open_folder(real) as folder,
        os.scandir(folder) as entries,
    ):
        for entry in entries:
            size += _ENTRY_BYTES + len(entry.name)
            _check_size(size, f"the listing of {path}", limits, "list a smaller folder")
            with suppress(FileNotFoundError):
                facts = _describe(entry.stat(follow_symlinks=False), entry.is_symlink())
                listing.append({"name": _well_formed(entry.name), **facts})
    return sorted(listing, key=lambda item: item["name"])


def exists(e: Mapping[str, Any], grants: Grants, limits: Limits) -> bool:
    with _reach(shaped(e, _Path).path, "fs.exists", grants) as real:
        try:
            return not modes.S_ISLNK(confined.status(real).st_mode)
        except (FileNotFoundError, NotADirectoryError):
            return False


def stat(e: Mapping[str, Any], grants: Grants, limits: Limits) -> dict[str, Any]:
    call = shaped(e, _Stat)
    with _reach(call.path, "fs.stat", grants) as real:
        facts = _describe(confined.status(real), os.path.islink(call.path))
    return facts | {"realPath": _well_formed(real)} if call.resolve else facts


async def _in_thread(
    work: Callable[[Fields, Grants, Limits], Any], context: Context, call: ApiCall, e: Fields
) -> Value | None:
    def as_text() -> Value | None:
        """Many answers may wait for the loop, and each takes far less without its data."""
        value = context.value(work(e, context.grants, context.limits))
        return value and Value(value)

    return await context.share.on_a_file(as_text)


def _absolute_path(context: Context, call: ApiCall, e: Fields) -> Fields:
    path = os.path.join(context.cwd, e["path"])
    return e | {"path": os.path.normpath("/" + path.lstrip("/"))}


_METHODS: dict[str, Callable[[Fields, Grants, Limits], Any]] = {
    "read": read,
    "write": write,
    "list": list_,
    "exists": exists,
    "stat": stat,
}
CAPABILITIES = {
    method: Capability(partial(_in_thread, work), sealed=True, complete=_absolute_path)
    for method, work in _METHODS.items()
}


@contextmanager
def _reach(path: str, op: str, grants: Grants) -> Iterator[str]:
    """Give the real path if it is granted, and word the system's errors with the mod's path."""
    if "\0" in path or not os.path.isabs(path):
        raise CallError(f"{path!r:.200} is not an absolute path", "invalid")
    folders = grants.fs_write if op == "fs.write" else (*grants.fs_read, *grants.fs_write)
    try:
        # Folding `..` first keeps it from probing the links outside the granted folders.
        real = confined.resolve_within(os.path.normpath(path), folders)
        if real is None:
            grant = remedy(op, scope=path if op == "fs.list" else os.path.dirname(path))
            raise CallError(
                f"{path!r:.300} is, or links, outside the granted folders; it needs {grant}"
            )
        yield real
    except OSError as error:
        code = errno.errorcode.get(error.errno or 0, "EIO")
        raise CallError(f"{code}: {error.strerror}: {path!r:.300}", code) from None


def _check_size(size: int, what: str, limits: Limits, advice: str) -> None:
    if size > limits.fs_bytes:
        raise CallError(
            f"{what:.300} is over Limits.fs_bytes, {limits.fs_bytes:,} bytes; {advice}", "limit"
        )


def _describe(found: os.stat_result, is_link: bool) -> dict[str, Any]:
    kind = {modes.S_IFREG: "file", modes.S_IFDIR: "dir"}.get(modes.S_IFMT(found.st_mode), "other")
    return {
        "kind": kind,
        "size": found.st_size,
        "mtimeMs": found.st_mtime_ns / 1e6,
        "isLink": is_link,
    }


def _well_formed(name: str) -> str:
    return os.fsencode(name).decode(errors="replace")
