"""The notation in which the tables describe a JSON object, and the check of one against it.

    "!tool text? limit?:number mode:'fast'|'slow' tags:string[] owner:string|null"

Fields are separated by spaces. `!` pins a field and `?` makes it optional. A type is `string`
(the default), `number`, `boolean`, `object`, `array`, `null`, `any`, `true`, `false`, a quoted
literal, `type[]`, or several of these joined by `|`. Fields that are not named may hold anything.
"""

from typing import Any

import msgspec
import orjson

from modhost_abi.values import InvalidShape


class Shape(msgspec.Struct, frozen=True):
    types: dict[str, str] = {}
    required: tuple[str, ...] = ()
    pinned: tuple[str, ...] = ()


def shape(notation: str) -> Shape:
    types, required, pinned = {}, [], []
    for field in notation.split():
        marked, _, kind = field.partition(":")
        name = marked.strip("!?")
        types[name] = kind or "string"
        if marked[-1] != "?":
            required.append(name)
        if marked[0] == "!":
            pinned.append(name)
    return Shape(types, tuple(required), tuple(pinned))


_KINDS = {dict: "object", int: "number", bool: "boolean"}  # The commonest.
_ITEM_TYPES: dict[str, type] = {"string[]": str, "object[]": dict}


def check_types(expected: Shape, data: dict[str, Any]) -> None:
    """Check the fields that are there. A null in an optional field reads as its absence."""
    types = expected.types
    for name in types:
        if name not in data or (type(data[name]) is str and types[name] == "string"):
            continue
        value, kind = data[name], types[name]
        if kind == _KINDS.get(type(value)):
            continue
        if (value is not None or name in expected.required) and not fits(kind, value):
            raise InvalidShape(f"{name} must be {_in_words(kind)}, not {describe(value)}")


def check_fields(expected: Shape, data: dict[str, Any]) -> None:
    """Check that the required fields are there, and the types of all."""
    for name in expected.required:
        if name not in data:
            raise InvalidShape(f"{name} is missing")
    check_types(expected, data)


def fits(kind: str, value: object) -> bool:
    actual = kind_of(value)
    if kind in (actual, "any"):
        return True
    if "|" in kind:
        return any(fits(choice, value) for choice in kind.split("|"))
    if isinstance(value, list | tuple):
        if kind in _ITEM_TYPES:  # There may be a million, so each type is looked at only once.
            return all(issubclass(each, _ITEM_TYPES[kind]) for each in set(map(type, value)))
        return kind.endswith("[]") and all(fits(kind[:-2], item) for item in value)
    if isinstance(value, bool):
        return kind == ("true" if value else "false")
    return actual == "string" and kind[0] == "'" and kind[1:-1] == value


def kind_of(value: object) -> str:
    if isinstance(value, str):
        return "string"
    if isinstance(value, dict):
        return "object"
    if isinstance(value, bool):
        return "boolean"
    if isinstance(value, int | float):
        return "number"
    if isinstance(value, list | tuple):
        return "array"
    return "null" if value is None else type(value).__name__


def same(left: Any, right: Any) -> bool:
    """Equality as JSON has it: unlike in Python, 1 is not true."""
    if left is right:
        return True
    kind = kind_of(left)
    if kind != kind_of(right):
        return False
    if left != right:
        return False
    if kind not in ("object", "array"):
        return True
    if orjson.dumps(left) == orjson.dumps(right):
        return True
    # Python found them equal, so with sorted keys their texts differ only in how a number is
    # written, or in a number for a boolean. Without the digits, only the latter is left.
    return _without_numbers(left) == _without_numbers(right)


def _without_numbers(data: object) -> bytes:
    return orjson.dumps(data, option=orjson.OPT_SORT_KEYS).translate(None, b"0123456789.eE+-")


def describe(value: object) -> str:
    """Name a value by its kind alone: its content may be a secret, or huge."""
    return "this " + kind_of(value) if isinstance(value, str | list) else _in_words(kind_of(value))


def _in_words(kind: str) -> str:
    if "|" in kind:
        return " or ".join(map(_in_words, kind.split("|")))
    if kind.endswith("[]"):
        return f"an array of {kind[:-2]}s"
    if kind in ("null", "true", "false") or kind[0] == "'":
        return kind
    return f"an {kind}" if kind[0] in "aeiou" else f"a {kind}"
