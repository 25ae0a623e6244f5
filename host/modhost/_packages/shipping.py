"""A Python mod's files as its guest takes them."""

import base64
import json
import zlib
from typing import Any

import orjson

from modhost._base.slices import sharing_the_gil
from modhost_abi.wire.scan import Source

# The guest searches this much code for what would spoil its shortcuts, and assumes the worst of
# the rest. Everything else stays deflated in its memory until it is read.
_PLAIN_BYTES = 256 << 10


def python_files(source: Source) -> dict[str, Any]:
    """The fields of a `program` that hold them. This takes about 15 ms for each MB."""
    plain: dict[str, str] = {}
    packed: dict[str, str] = {}
    room = _PLAIN_BYTES
    for path, content in sharing_the_gil(source.files.items()):
        if path == source.entry or (path.endswith(".py") and len(content) <= room):
            plain[path] = content.decode()
            room -= len(content)
        else:
            packed[path] = base64.b64encode(zlib.compress(content, 1)).decode()
    fields = {
        "files": plain,
        "packed": packed,
        "leftOut": source.left_out,
        "rehearsal": source.rehearsal,
    }
    return in_ascii(fields)


def in_ascii(fields: dict[str, Any]) -> dict[str, Any]:
    """One emoji anywhere in a program would make the guest hold all of it at 4 bytes a letter."""
    return {name: orjson.Fragment(json.dumps(value)) for name, value in fields.items()}
