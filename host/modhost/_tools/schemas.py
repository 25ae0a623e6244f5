"""Reads a call's arguments by the tool's JSON schema, so that guards see what the tool will.

A tool may take `"yes"` for `true`, apply a default, or match `Force` to `force`, all after the mods
have looked. So values get their declared types first, and one that cannot is refused. Ranges,
patterns and missing arguments are left for the tool to check.
"""

import json
import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from enum import IntEnum
from itertools import chain, repeat
from typing import Any, NamedTuple

from modhost._base.errors import InvalidValue
from modhost._base.pointers import pointed_at
from modhost._tools.views import OMITTED, Shown
from modhost_abi.events.fields import same

Schema = Mapping[str, Any]


class Misfit(Exception):
    """An argument that the tool might read differently than a guard. The text is for the model."""


def conformed(arguments: dict[str, Any], schema: Schema, *, defaults: bool) -> dict[str, Any]:
    """With `defaults`, mods see those of the arguments left out, which the tool applies itself."""
    reader = _Reader(schema, defaults)
    try:
        reading = reader.read(arguments, schema)
    except RecursionError:
        raise InvalidValue("a tool's arguments or its schema are nested too deeply") from None
    fault = reading.fault or _twins(arguments, _part(schema, "properties"))
    if fault is not None:
        raise Misfit(f"{'.'.join(fault.path)[:200] or 'the input'} {fault.text}")
    whole: dict[str, Any] = reading.value
    return whole


def folded(name: str) -> str:
    """Equal for any two names that a decoder which ignores case may confuse."""
    return name.upper().casefold()


class _Fit(IntEnum):
    NONE = 0
    LOOSE = 1
    COERCED = 2
    EXACT = 3


class _Fault(NamedTuple):
    text: str
    path: tuple[str, ...] = ()


class _Reading(NamedTuple):
    value: Any
    fit: _Fit = _Fit.EXACT
    fields: int = 0  # How many of an object's keys the schema names.
    fault: _Fault | None = None


class _Reader:
    def __init__(self, root: Schema, defaults: bool) -> None:
        self._root = root
        self._defaults = defaults
        # Without this, a recursive union would cost twice as much for each level of a value.
        # The value is kept so that its id is not used again.
        self._referred: dict[tuple[int, str], tuple[Any, _Reading]] = {}

    def read(self, value: Any, schema: Any) -> _Reading:
        if schema is False:
            return _Reading(value, _Fit.NONE)
        if type(value) is Shown:
            reading = self.read(value.form, schema)
            return reading._replace(value=replace(value, form=reading.value), fault=None)
        # Any other object was made by the embedder, and already is what the tool gets.
        if not isinstance(schema, Mapping) or type(value) not in _KINDS:
            return _Reading(value)
        reading = self._typed(value, schema)
        if isinstance(reference := schema.get("$ref"), str):
            reading = _both(reading, self._follow(reading.value, reference))
        for part in _list(schema, "allOf"):
            reading = _both(reading, self.read(reading.value, part))
        for choices in filter(None, (_list(schema, "anyOf"), _list(schema, "oneOf"))):
            reading = _both(reading, _best([self.read(reading.value, each) for each in choices]))
        allowed = [schema["const"]] if "const" in schema else _list(schema, "enum")
        if allowed and not any(same(reading.value, each) for each in allowed):
            return _misfit(value, f"must be one of {json.dumps(allowed, default=str)[:500]}")
        return reading

    def _follow(self, value: Any, reference: str) -> _Reading:
        key = (id(value), reference)
        if key not in self._referred:
            target = pointed_at(self._root, reference) if reference.startswith("#") else None
            self._referred[key] = value, self.read(value, target)
        return self._referred[key][1]

    def _typed(self, value: Any, schema: Schema) -> _Reading:
        declared = schema.get("type")
        kinds = [declared] if isinstance(declared, str) else _list(schema, "type")
        kind = _KINDS[type(value)]
        if kinds and kind not in kinds and not (kind == "integer" and "number" in kinds):
            return _best([self._coerced(value, wanted, schema) for wanted in kinds])
        if kind == "object":
            return self._object(value, schema)
        if kind == "array":
            return self._array(value, schema)
        # For `date | int`, "5" is a number to the tool.
        return _Reading(
            value, _Fit.LOOSE if kind == "string" and "format" in schema else _Fit.EXACT
        )

    def _coerced(self, value: Any, kind: object, schema: Schema) -> _Reading:
        if (convert := _CONVERTERS.get(str(kind))) is None:
            return _Reading(value, _Fit.LOOSE)  # JSON Schema has no such type.
        try:
            made = convert(value)
        except (ValueError, TypeError, KeyError, OverflowError):
            return _misfit(value, f"must be a valid {kind}")
        fit = _Fit.COERCED if kind in ("boolean", "integer", "number") else _Fit.LOOSE
        return _both(_Reading(made, fit), self._typed(made, schema))

    def _object(self, value: dict[str, Any], schema: Schema) -> _Reading:
        named = _part(schema, "properties")
        parts = {
            key: self.read(item, named[key] if key in named else _unnamed(key, schema))
            for key, item in value.items()
        }
        reading = _gathered({key: part.value for key, part in parts.items()}, parts.items())
        for name, field in named.items() if self._defaults else ():
            if (
                name not in value
                and isinstance(field, Mapping)
                and field.get("default") is not None
            ):
                reading.value[name] = Shown(OMITTED, field["default"])
        whole = all(name in value for name in _list(schema, "required"))
        return _Reading(
            reading.value,
            reading.fit if whole else _Fit.NONE,
            reading.fields + len(value.keys() & named.keys()),
            reading.fault or _near_names(value, named),
        )

    def _array(self, value: list[Any] | tuple[Any, ...], schema: Schema) -> _Reading:
        first, rest = _list(schema, "items") or _list(schema, "prefixItems"), schema.get("items")
        parts = list(map(self.read, value, chain(first, repeat(rest))))
        return _gathered(type(value)(part.value for part in parts), enumerate(parts))


def _part(schema: Schema, keyword: str) -> Schema:
    part = schema.get(keyword)
    return part if isinstance(part, Mapping) else {}


def _list(schema: Schema, keyword: str) -> list[Any]:
    part = schema.get(keyword)
    return part if isinstance(part, list) else []


def _unnamed(key: object, schema: Schema) -> Any:
    for pattern, part in _part(schema, "patternProperties").items():
        try:
            if re.search(pattern, str(key)):
                return part
        except re.error:  # The pattern is in another dialect, so the key may well match.
            return part
    return schema.get("additionalProperties")


def _near_names(value: Mapping[Any, Any], named: Schema) -> _Fault | None:
    if named and (others := [key for key in value if key not in named]):
        names = {folded(name): name for name in named}
        for key in others:
            if (name := names.get(folded(str(key)))) is not None:
                return _Fault(f"differs only in case from {name}; write that", (key,))
    return None


def _twins(arguments: Mapping[Any, Any], named: Schema) -> _Fault | None:
    """Deeper down, keys that no schema names are data, such as `PATH` and `path`."""
    seen: dict[str, Any] = {}
    for key in arguments:
        if key not in named and (first := seen.setdefault(folded(str(key)), key)) != key:
            return _Fault(f"differs only in case from {first!s:.200}; send one", (str(key),))
    return None


def _misfit(value: Any, text: str) -> _Reading:
    # Models write null for "not given", and no tool reads it as something else.
    return _Reading(value, _Fit.NONE, fault=None if value is None else _Fault(text))


def _gathered(value: Any, parts: Iterable[tuple[object, _Reading]]) -> _Reading:
    fit, fields, fault = _Fit.EXACT, 0, None
    for key, part in parts:
        fit, fields = min(fit, part.fit), fields + part.fields
        if fault is None and part.fault is not None:
            fault = _Fault(part.fault.text, (str(key), *part.fault.path))
    return _Reading(value, fit, fields, fault)


def _both(first: _Reading, second: _Reading) -> _Reading:
    fit, fields = min(first.fit, second.fit), first.fields + second.fields
    return _Reading(second.value, fit, fields, first.fault or second.fault)


def _best(readings: list[_Reading]) -> _Reading:
    """As pydantic picks from a union: the most fields, then the closest fit, then the first."""
    return max(readings, key=lambda r: (r.fault is None, r.fit > _Fit.NONE, r.fields, r.fit))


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
        if type(parsed := json.loads(value)) is not kind:
            raise TypeError
        return parsed

    return parse


_KINDS = {
    type(None): "null",
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    dict: "object",
    list: "array",
    tuple: "array",
}
_BOOLEANS: dict[object, bool] = {
    **dict.fromkeys((0, "0", "f", "false", "n", "no", "off"), False),
    **dict.fromkeys((1, "1", "t", "true", "y", "yes", "on"), True),
}
_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "boolean": _boolean,
    "integer": _integer,
    "number": _number,
    "string": _string,
    "array": _parsed(list),
    "object": _parsed(dict),
    "null": _parsed(type(None)),
}
