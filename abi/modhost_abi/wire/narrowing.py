"""Cuts an event or a result down to the fields that a hook's source shows it to read.

A guest decodes several times more slowly than its host, and each guest would do it again.
"""

from itertools import count
from typing import Any

import msgspec
import orjson
from msgspec import Raw

from modhost_abi.values import Value
from modhost_abi.wire.large import LARGE_BYTES, Sliced

Names = tuple[str, ...]

MOST_NAMES = 16
_MOST_MEMBERS = 64
_CONTAINERS = frozenset({dict, list})
_all_members = msgspec.json.Decoder(dict[str, Raw]).decode


class Narrowed(Value):
    """Those of an object's members that have one of `names`."""

    names: Names


def narrowed(value: Value, names: Names) -> Value:
    """A large value is narrowed only once `narrowing` has run. Until then it stays whole."""
    part: Narrowed | None = value.narrowed
    if part is not None and part.names == names:
        return part
    if len(value) > LARGE_BYTES or type(whole := value.data) is not dict:
        return value
    data = {name: whole[name] for name in names if name in whole}
    value.narrowed = part = Narrowed(orjson.dumps(data))
    part.names, part.is_flat = names, _CONTAINERS.isdisjoint(map(type, data.values()))
    part.remember(data)
    return part


def needs_narrowing(value: Value, names: Names | None) -> bool:
    if names is None or len(value) <= LARGE_BYTES:
        return False
    return value.narrowed is None or value.narrowed.names != names


def narrowing(value: Value, names: Names) -> Sliced[None]:
    """Each pass over the text is a slice of its own."""
    members = members_of(Raw(value)) if value.startswith(b"{") else {}
    wanted = {name: members[name] for name in names if name in members}
    yield
    part = Narrowed(msgspec.json.encode(wanted) if members else value)
    part.names = names
    if members and not any(map(is_container, wanted.values())):
        yield
        part.remember(part.copy())
        part.is_flat = True
    value.narrowed = part
    yield


def is_container(value: Raw) -> bool:
    return memoryview(value)[0] in b"[{"


class _Key(str):
    """Has the decoder call a hook for each key, which can stop it early."""


def members_of(value: Raw) -> dict[str, Any]:
    """An object's members, undecoded. None at all if there are too many: half a million would
    hold up the thread."""
    if len(value) <= LARGE_BYTES:
        found: dict[str, Any] = _all_members(value)
        return found if len(found) <= _MOST_MEMBERS else {}
    counter = count(1)

    def take(_: type, key: str) -> _Key:
        if next(counter) > _MOST_MEMBERS:
            raise ValueError
        return _Key(key)

    try:
        members = msgspec.json.decode(value, type=dict[_Key, Raw], dec_hook=take)
    except msgspec.ValidationError:
        return {}
    return {str(key): member for key, member in members.items()}
