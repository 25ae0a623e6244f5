"""Reads a call's arguments by the tool's JSON schema, so that guards see what the tool will.

A tool may take `"yes"` for `true`, apply a default, or match `Force` to `force`, all after the mods
have looked. So values get their declared types first, and one that cannot is refused. Ranges,
patterns and missing arguments are left for the tool to check.
"""

import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

from modhost._base.errors import InvalidValue
from modhost._tools import references
from modhost._tools.bounds import is_within, matches
from modhost._tools.conversions import CONVERTERS, KINDS
from modhost._tools.views import OMITTED, Shown
from modhost_abi.events.fields import same

Schema = Mapping[str, Any]

_NULL = {"type": "null"}
_UNEVALUATED = {"object": "unevaluatedProperties", "array": "unevaluatedItems"}
_COMBINING = {
    *("allOf", "anyOf", "oneOf", "if", "dependentSchemas", "dependencies"),
    *references.KEYWORDS,
    *_UNEVALUATED.values(),
}
_MOST_READINGS = 8


class Misfit(Exception):
    """An argument that the tool might read differently than a guard. The text is for the model."""


def conformed(
    arguments: dict[str, Any], schema: Schema, *, defaults: bool, guarded: bool = True
) -> dict[str, Any]:
    """With `defaults`, mods see those of the arguments left out, which the tool applies itself.
    If `guarded`, a value is refused when the part of the schema with its type is missing."""
    try:
        reading = _settled(arguments, _Whole(schema, guarded), defaults)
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
    changed: bool = False  # Whether any part of the value was given another type.
    covered: Collection[Any] = ()  # The keys or places that some part of the schema is about.


class _Reader:
    """One with `bounded` also counts a value outside a range or a pattern as one that does not fit.
    That matters only where a schema chooses."""

    def __init__(self, whole: "_Whole", defaults: bool, bounded: bool = False) -> None:
        self._whole = whole
        self._defaults = defaults
        self._bounded = bounded
        # Without this, a recursive union would cost twice as much for each level of a value.
        # The value is kept so that its id is not used again.
        self._referred: dict[tuple[int, int], tuple[Any, _Reading]] = {}

    @cached_property
    def _chooser(self) -> "_Reader":
        return self if self._bounded else _Reader(self._whole, self._defaults, bounded=True)

    def read(self, value: Any, schema: Any) -> _Reading:
        if schema is False:
            return _Reading(value, _Fit.NONE)
        if type(value) is Shown:
            reading = self.read(value.form, schema)
            return reading._replace(value=replace(value, form=reading.value), fault=None)
        # Any other object was made by the embedder, and already is what the tool gets.
        if not isinstance(schema, Mapping) or type(value) not in KINDS:
            return _Reading(value)
        reading = self._typed(value, schema)
        if not _COMBINING.isdisjoint(schema):
            reading = self._combined(reading, schema)
        allowed = [schema["const"]] if "const" in schema else _list(schema, "enum")
        if allowed and not any(same(reading.value, each) for each in allowed):
            return _misfit(value, f"must be one of {json.dumps(allowed, default=str)[:500]}")
        if self._bounded and not self._is_within(reading.value, schema):
            return reading._replace(fit=_Fit.NONE)
        return reading

    def _combined(self, reading: _Reading, schema: Schema) -> _Reading:
        """Go on with the other schemas that `schema` applies to the same value."""
        for keyword in references.KEYWORDS:
            if isinstance(schema.get(keyword), str):
                reading = _both(reading, self._follow(reading.value, schema, keyword))
        for part in _list(schema, "allOf"):
            reading = _both(reading, self.read(reading.value, part))
        for choices in filter(None, (_list(schema, "anyOf"), _list(schema, "oneOf"))):
            reader = self._chooser if len(choices) - choices.count(_NULL) > 1 else self
            reading = _both(reading, _best([reader.read(reading.value, c) for c in choices]))
        if "if" in schema:
            self._whole.has_conditions = True
            test = self._chooser.read(reading.value, schema["if"])
            reading = _both(reading, test) if _holds(test) else reading
            branch = schema.get("then" if _holds(test) else "else")
            reading = _both(reading, self.read(reading.value, branch))
        for keyword in ("dependentSchemas", "dependencies"):
            for key, part in _part(schema, keyword).items():
                if type(reading.value) is dict and key in reading.value:
                    reading = _both(reading, self.read(reading.value, part))
        keyword = _UNEVALUATED.get(KINDS[type(reading.value)], "")
        if keyword in schema:
            covered, rest = set(reading.covered), [schema[keyword]]
            reading = _both(
                reading, self._inside(reading.value, lambda key: [] if key in covered else rest)
            )
        return reading

    def _follow(self, value: Any, schema: Schema, keyword: str) -> _Reading:
        if (target := self._whole.references.target(schema, keyword)) is None:
            if not self._whole.guarded:
                return _Reading(value)
            why = f"the tool's schema has no part {schema[keyword]!r:.200} to give its type"
            return _misfit(value, f"cannot be checked, since {why}")
        if (key := (id(value), id(target))) not in self._referred:
            self._referred[key] = value, self.read(value, target)
        return self._referred[key][1]

    def _is_within(self, value: Any, schema: Schema) -> bool:
        def holds(part: Any, keyword: str) -> bool:
            return _holds(self.read(part, schema[keyword]))

        if "not" in schema and holds(value, "not"):
            return False
        if "contains" in schema and type(value) in (list, tuple):
            count = sum(holds(item, "contains") for item in value)
            if not is_within(count, {"minimum": schema.get("minContains", 1)}):
                return False
        if "propertyNames" in schema and type(value) is dict:
            if not all(holds(key, "propertyNames") for key in value):
                return False
        return is_within(value, schema)

    def _typed(self, value: Any, schema: Schema) -> _Reading:
        declared = schema.get("type")
        kinds = [declared] if isinstance(declared, str) else _list(schema, "type")
        kind = KINDS[type(value)]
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
        if (convert := CONVERTERS.get(str(kind))) is None:
            return _Reading(value, _Fit.LOOSE)  # JSON Schema has no such type.
        try:
            made = convert(value)
        except (ValueError, TypeError, KeyError, OverflowError):
            return _misfit(value, f"must be a valid {kind}")
        fit = _Fit.COERCED if kind in ("boolean", "integer", "number") else _Fit.LOOSE
        # To JSON Schema, 2.0 is an integer as it stands.
        changed = not (kind == "integer" and type(value) is float)
        return _both(_Reading(made, fit, changed=changed), self._typed(made, schema))

    def _object(self, value: dict[str, Any], schema: Schema) -> _Reading:
        named, patterns = _part(schema, "properties"), _part(schema, "patternProperties")
        rest = [schema["additionalProperties"]] if "additionalProperties" in schema else []

        def parts_for(key: Any) -> list[Any]:
            parts = [named[key]] if key in named else []
            if patterns:
                parts += (part for each, part in patterns.items() if matches(str(key), each))
            return parts or rest

        reading = self._inside(value, parts_for)
        for name, field in named.items() if self._defaults else ():
            if (
                name not in value
                and isinstance(field, Mapping)
                and field.get("default") is not None
            ):
                reading.value[name] = Shown(OMITTED, field["default"])
        whole = all(name in value for name in _list(schema, "required"))
        return reading._replace(
            fit=reading.fit if whole else _Fit.NONE,
            fields=reading.fields + len(value.keys() & named.keys()),
            fault=reading.fault or _near_names(value, named),
        )

    def _array(self, value: list[Any] | tuple[Any, ...], schema: Schema) -> _Reading:
        older = isinstance(schema.get("items"), list)
        first, others = ("items", "additionalItems") if older else ("prefixItems", "items")
        placed, rest = _list(schema, first), [schema[others]] if others in schema else []
        return self._inside(value, lambda place: placed[place : place + 1] or rest)

    def _inside(self, value: Any, parts_for: Callable[[Any], list[Any]]) -> _Reading:
        """Read each item of an object or an array by the schemas for its key or place."""
        items, covered = [], []
        fit, fields, fault, changed = _Fit.EXACT, 0, None, False
        for key, item in value.items() if type(value) is dict else enumerate(value):
            for part in parts_for(key):
                item, its_fit, its_fields, its_fault, its_change, _ = self.read(item, part)
                fit, fields, changed = min(fit, its_fit), fields + its_fields, changed or its_change
                if fault is None and its_fault is not None:
                    fault = _Fault(its_fault.text, (str(key), *its_fault.path))
                covered.append(key)
            items.append(item)
        made = dict(zip(value, items, strict=True)) if type(value) is dict else type(value)(items)
        return _Reading(made, fit, fields, fault, changed, covered)


class _Whole:
    """What the readers of one schema share."""

    def __init__(self, root: Schema, guarded: bool) -> None:
        self.root = root
        self.guarded = guarded
        self.has_conditions = False

    @cached_property
    def references(self) -> references.References:
        return references.References(self.root)


def _settled(arguments: dict[str, Any], whole: _Whole, defaults: bool) -> _Reading:
    """An `if` may have tested a value that a later part of the schema gave another type."""
    reader = _Reader(whole, defaults)
    for _ in range(_MOST_READINGS):
        reading = reader.read(arguments, whole.root)
        if reading.fault or not (reading.changed and whole.has_conditions):
            return reading
        arguments = reading.value
    return _misfit(arguments, "has a value to which the tool's schema gives two types")


def _part(schema: Schema, keyword: str) -> Schema:
    part = schema.get(keyword)
    return part if isinstance(part, Mapping) else {}


def _list(schema: Schema, keyword: str) -> list[Any]:
    part = schema.get(keyword)
    return part if isinstance(part, list) else []


def _holds(test: _Reading) -> bool:
    return test.fault is None and test.fit > _Fit.NONE and not test.changed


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


def _both(first: _Reading, second: _Reading) -> _Reading:
    return _Reading(
        second.value,
        min(first.fit, second.fit),
        first.fields + second.fields,
        first.fault or second.fault,
        first.changed or second.changed,
        [*first.covered, *second.covered],
    )


def _best(readings: list[_Reading]) -> _Reading:
    """As pydantic picks from a union: the most fields, then the closest fit, then the first."""
    return max(readings, key=lambda r: (r.fault is None, r.fit > _Fit.NONE, r.fields, r.fit))
