"""Brings a call's arguments into the types that the tool's JSON schema declares.

A framework turns `"yes"` into `True` only after its middleware has run, and so behind the back of a
guard that looks for `true`. Nothing is rejected here: that remains the framework's job.
"""

from collections.abc import Mapping
from enum import IntEnum
from itertools import chain, repeat
from types import MappingProxyType
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from modhost._base.errors import InvalidValue

Schema = Mapping[str, Any]

_EXACT: Mapping[str, tuple[type, ...]] = MappingProxyType(
    {
        "null": (type(None),),
        "string": (str,),
        "boolean": (bool,),
        "integer": (int,),
        "number": (int, float),
    }
)
_LAX: Mapping[str, TypeAdapter[Any]] = MappingProxyType(
    {"boolean": TypeAdapter(bool), "integer": TypeAdapter(int), "number": TypeAdapter(float)}
)


class _Fit(IntEnum):
    NONE = 0
    COERCED = 1
    EXACT = 2


class _Reading(NamedTuple):
    value: Any
    fit: _Fit
    fields: int = 0  # How many of an object's keys the schema names.


def coerced(arguments: Any, schema: Schema) -> Any:
    try:
        return _Reader(schema).read(arguments, schema).value
    except RecursionError:
        raise InvalidValue("a tool's arguments or its schema are nested too deeply") from None


class _Reader:
    def __init__(self, root: Schema) -> None:
        self._root = root
        # Without this, a recursive union would cost twice as much for each level of a value.
        # The value is kept so that its id is not used again.
        self._referred: dict[tuple[int, str], tuple[Any, _Reading]] = {}

    def read(self, value: Any, schema: Any) -> _Reading:
        if not isinstance(schema, Mapping):
            return _Reading(value, _Fit.NONE if schema is False else _Fit.EXACT)
        reading = self._typed(value, schema)
        if "$ref" in schema:
            reading = _both(reading, self._follow(reading.value, schema["$ref"]))
        for part in schema.get("allOf", ()):
            reading = _both(reading, self.read(reading.value, part))
        if choices := schema.get("anyOf") or schema.get("oneOf"):
            reading = _both(reading, _best([self.read(reading.value, each) for each in choices]))
        allowed = [schema["const"]] if "const" in schema else schema.get("enum")
        if allowed is not None and reading.value not in allowed:
            return _Reading(value, _Fit.NONE)
        return reading

    def _follow(self, value: Any, reference: str) -> _Reading:
        key = (id(value), reference)
        if key not in self._referred:
            target: Any = self._root
            for name in reference.split("/")[1:]:
                target = target.get(name) if isinstance(target, Mapping) else None
            self._referred[key] = value, self.read(value, target)
        return self._referred[key][1]

    def _typed(self, value: Any, schema: Schema) -> _Reading:
        kinds = schema.get("type") or ("object" if "properties" in schema else None)
        if kinds is None:
            return _Reading(value, _Fit.EXACT)
        kinds = [kinds] if isinstance(kinds, str) else kinds
        if "object" in kinds and isinstance(value, dict):
            return self._object(value, schema)
        if "array" in kinds and isinstance(value, list | tuple):
            return self._array(value, schema)
        return _best([_scalar(value, kind) for kind in kinds])

    def _object(self, value: dict[str, Any], schema: Schema) -> _Reading:
        named = schema.get("properties", {})
        # Pydantic describes the values of a dict with constrained keys by a single pattern.
        others = next(
            iter(schema.get("patternProperties", {}).values()), schema.get("additionalProperties")
        )
        parts = {key: self.read(item, named.get(key, others)) for key, item in value.items()}
        whole = all(name in value for name in schema.get("required", ()))
        fit = min((part.fit for part in parts.values()), default=_Fit.EXACT) if whole else _Fit.NONE
        fields = sum((key in named) + part.fields for key, part in parts.items())
        return _Reading({key: part.value for key, part in parts.items()}, fit, fields)

    def _array(self, value: list[Any] | tuple[Any, ...], schema: Schema) -> _Reading:
        first, rest = schema.get("prefixItems", ()), schema.get("items")
        schemas = chain(rest if isinstance(rest, list) else first, repeat(rest))
        parts = list(map(self.read, value, schemas))
        items = [part.value for part in parts]
        fit = min((part.fit for part in parts), default=_Fit.EXACT)
        return _Reading(tuple(items) if isinstance(value, tuple) else items, fit)


def _scalar(value: Any, kind: str) -> _Reading:
    if type(value) in _EXACT.get(kind, ()):
        return _Reading(value, _Fit.EXACT)
    if kind not in _LAX:
        return _Reading(value, _Fit.NONE)
    try:
        return _Reading(_LAX[kind].validate_python(value), _Fit.COERCED)
    except ValidationError:
        return _Reading(value, _Fit.NONE)


def _both(first: _Reading, second: _Reading) -> _Reading:
    return _Reading(second.value, min(first.fit, second.fit), first.fields + second.fields)


def _best(readings: list[_Reading]) -> _Reading:
    """As pydantic picks from a union: the most fields, then the closest fit, then the first."""
    return max(readings, key=lambda each: (each.fit > _Fit.NONE, each.fields, each.fit))
