"""What a lenient tool makes of a value that has another JSON type than it declares."""

import json
import math
from collections.abc import Callable
from typing import Any

from modhost._base.json_cost import cost_in_values
from modhost._base.pacing import pause

_MOST_VALUES = 100_000


class TooLongToParse(ValueError):
    """Parsing cannot be paused, and a mod's text may hold more values than its messages may."""


def standard_type(declared: object) -> str:
    """Gemini's schemas have "BOOLEAN", and some that people write have Python's names."""
    name = str(declared).lower()
    return _PYTHON_NAMES.get(name, name)


def parsed(text: Any) -> Any:
    if type(text) is str and len(text) > _MOST_VALUES:
        if cost_in_values(text.encode(errors="replace")) > _MOST_VALUES:
            raise TooLongToParse
    value = json.loads(text)
    pause()
    return value


def _boolean(value: Any) -> bool:
    return _BOOLEANS[value.lower() if isinstance(value, str) else value]


def _number(value: Any) -> int | float:
    try:
        return value if isinstance(value, float) else int(value)
    except ValueError:
        if math.isfinite(number := float(value)):
            return number
        raise


def _integer(value: Any) -> int:
    if (number := _number(value)) != int(number):
        raise ValueError
    return int(number)


def _string(value: Any) -> str:
    if type(value) not in (int, float):
        raise TypeError
    return str(value)


def _parsed(kind: type) -> Callable[[Any], Any]:
    """Some clients send a list or an object as JSON text, and some servers parse it."""

    def parse(value: Any) -> Any:
        if type(made := parsed(value)) is not kind:
            raise TypeError
        return made

    return parse


KINDS: dict[type, str] = {
    type(None): "null",
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    dict: "object",
    list: "array",
    tuple: "array",
}
_PYTHON_NAMES = {kind.__name__: name for kind, name in KINDS.items()}
_BOOLEANS: dict[object, bool] = {
    **dict.fromkeys((0, "0", "f", "false", "n", "no", "off"), False),
    **dict.fromkeys((1, "1", "t", "true", "y", "yes", "on"), True),
}
CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "boolean": _boolean,
    "integer": _integer,
    "number": _number,
    "string": _string,
    "array": _parsed(list),
    "object": _parsed(dict),
    "null": _parsed(type(None)),
}
