"""The parts of a JSON-RPC message."""

import json
from typing import Any

from modhost import HookFailed, ModhostError

Json = dict[str, Any]

PARSE_ERROR, INVALID, NO_METHOD, BAD_PARAMS, INTERNAL = -32700, -32600, -32601, -32602, -32603
REFUSED = -32000
NOT_JSON: Any = object()


def parsed(line: bytes) -> Any:
    """As leniently as any client reads a line: stray bytes and control characters are text."""
    try:
        return json.loads(line.decode("utf-8-sig", "replace"), strict=False)
    except (ValueError, RecursionError):
        return NOT_JSON


def key_of(id: object) -> str:
    """Some servers echo the id 7 as "7" or 7.0, and clients accept that."""
    return str(int(id) if isinstance(id, float) and id.is_integer() else id)


def object_at(message: object, *path: str) -> Json:
    """The object under these keys, or a new one if anything else is there."""
    for key in path:
        message = message.get(key) if isinstance(message, dict) else None
    return message if isinstance(message, dict) else {}


def error(id: object, code: int, message: str) -> Json:
    return {"id": id, "error": {"code": code, "message": message}}


def for_the_client(failure: ModhostError) -> str:
    """What a redactor throws may quote the secret."""
    if isinstance(failure, HookFailed):
        return f"{failure.mod or 'A mod'} failed ({failure.cause})"
    return str(failure)
