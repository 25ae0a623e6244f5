"""Cuts an event or a result down to the fields that a hook's source shows it to read.

A guest decodes several times more slowly than its host, and each guest would do it again.
"""

import marshal
from itertools import count
from typing import Any

import msgspec
import orjson
from msgspec import Raw

from modhost_abi.values import Value, encode
from modhost_abi.wire.large import LARGE_BYTES, Sliced
from modhost_abi.wire.parts import BATCH, CLOSE, KEY, OPEN, Parts, json_parts
from modhost_abi.wire.records import Excerpt

_MARSHAL_VERSION = 4  # It writes a repeated key once, and every Python that we run on has it.
_MOST_MEMBERS = 64
_CONTAINERS = frozenset({dict, list})
_all_members = msgspec.json.Decoder(dict[str, Raw]).decode


def shown(value: Value, excerpt: Excerpt | None) -> object:
    """What a hook is given for this value. A large one is whole until `narrowing` has run."""
    if excerpt is None:
        return value
    if (latest := value.narrowed) is not None and latest[0] == excerpt:
        part = latest[1]
    elif len(value) > LARGE_BYTES or type(whole := value.data) is not dict:
        return value
    else:
        part = {name: whole[name] for name in excerpt.names if name in whole}
        if not (
            excerpt.nested or (excerpt.decoded and _CONTAINERS.isdisjoint(map(type, part.values())))
        ):
            part = encode(part)
        value.narrowed = excerpt, part
    return (part, value) if excerpt.with_text else part


def needs_narrowing(value: Value, excerpt: Excerpt | None) -> bool:
    if excerpt is None or len(value) <= LARGE_BYTES:
        return False
    return value.narrowed is None or value.narrowed[0] != excerpt


def narrowing(value: Value, excerpt: Excerpt) -> Sliced[None]:
    """Each pass over the text is a slice of its own. A value keeps only its latest excerpt, so take
    this one with `shown` before any other work runs."""
    members = members_of(Raw(value)) if value.startswith(b"{") else {}
    wanted = {name: members[name] for name in excerpt.names if name in members}
    yield
    part: object
    if members and excerpt.decoded and not any(map(is_container, wanted.values())):
        part = {name: orjson.loads(memoryview(each)) for name, each in wanted.items()}
    else:
        part = text = Value(msgspec.json.encode(wanted) if members else value)
        if members and excerpt.nested:
            yield
            parts = json_parts(text)
            part = yield from _in_batches(parts, next(parts)[1][0])
    value.narrowed = excerpt, part


def _in_batches(parts: Parts, kind: int) -> Sliced[tuple[str, list[Any]]]:
    """For `frozen.decode` in a Python guest, which reads `marshal` three times faster than JSON.
    Each piece is a marshalled batch, or the key and the like of a member that takes several."""
    pieces: list[Any] = []
    key = ""
    for role, part in parts:
        if role == CLOSE:
            break
        if role == KEY:
            key += orjson.loads(part)
        elif role == BATCH:
            pieces.append(marshal.dumps(orjson.loads(part), _MARSHAL_VERSION))
        else:
            inner = (yield from _in_batches(parts, part[0])) if role == OPEN else None
            pieces.append((key, inner or orjson.loads(part)[0]))
            key = ""
        yield
    return chr(kind), pieces


def is_container(value: Raw) -> bool:
    return memoryview(value)[0] in b"[{"


class _Key(str):
    """Has the decoder call a hook for each key, which can stop it early."""


def members_of(value: Raw) -> dict[str, Any]:
    """An object's members, undecoded. Empty if there are too many: half a million would hold up
    the thread."""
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
