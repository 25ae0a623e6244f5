"""Cuts an event or a result down to the fields that a hook's source shows it to read.

A guest decodes several times more slowly than its host, and each guest would do it again.
"""

from itertools import count
from typing import Any

import msgspec
import orjson
from msgspec import Raw, Struct

from modhost_abi.values import Value, encode
from modhost_abi.wire.large import LARGE_BYTES, Sliced
from modhost_abi.wire.records import View

_MOST_MEMBERS = 64
_CONTAINERS = frozenset({dict, list})
_all_members = msgspec.json.Decoder(dict[str, Raw]).decode


class _Part(Struct, gc=False):
    """Those of an object's members that have one of `names`. A value keeps its latest."""

    names: tuple[str, ...]
    flat: dict[str, Any] | None  # Unless one of them is an array or an object.
    text: Value | None  # Made when first needed, for one that is flat.


def shown(value: Value, view: View | None) -> object:
    """What a hook is given for this value. A large one is whole until `narrowing` has run."""
    if view is None:
        return value
    part: _Part | None = value.narrowed
    if part is None or part.names != view.names:
        if len(value) > LARGE_BYTES or type(whole := value.data) is not dict:
            return value
        data = {name: whole[name] for name in view.names if name in whole}
        if _CONTAINERS.isdisjoint(map(type, data.values())):
            part = value.narrowed = _Part(view.names, data, None)
        else:
            part = value.narrowed = _Part(view.names, None, encode(data))
    given: object = part.flat
    if given is None or not view.decoded:
        given = part.text = part.text or encode(given)
    return (given, value) if view.with_text else given


def needs_narrowing(value: Value, view: View | None) -> bool:
    if view is None or len(value) <= LARGE_BYTES:
        return False
    return value.narrowed is None or value.narrowed.names != view.names


def narrowing(value: Value, view: View) -> Sliced[None]:
    """Each pass over the text is a slice of its own."""
    members = members_of(Raw(value)) if value.startswith(b"{") else {}
    wanted = {name: members[name] for name in view.names if name in members}
    yield
    if not members:
        part = _Part(view.names, None, Value(value))
    elif view.decoded and not any(map(is_container, wanted.values())):
        flat = {name: orjson.loads(memoryview(each)) for name, each in wanted.items()}
        part = _Part(view.names, flat, None)
    else:
        part = _Part(view.names, None, Value(msgspec.json.encode(wanted)))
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
