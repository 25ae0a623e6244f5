"""Gives a value the types that a JSON schema declares for it."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from modhost._base.pacing import paced
from modhost._tools.schemas import formats, references, unions
from modhost._tools.schemas.bounds import is_within, matches
from modhost._tools.schemas.conversions import (
    CONVERTERS,
    KINDS,
    TooLongToParse,
    parsed,
    standard_type,
)
from modhost._tools.schemas.names import near_names
from modhost._tools.schemas.readings import Fault, Fit, Reading, best, both, holds, misfit
from modhost._tools.views import OMITTED, Shown, View
from modhost_abi.events.fields import same

Schema = Mapping[str, Any]

UNCLEAR = "could have two of its types; write its booleans and numbers exactly as one declares"
_NULL = {"type": "null"}
_as_json = partial(json.dumps, ensure_ascii=False)
_UNEVALUATED = {"object": "unevaluatedProperties", "array": "unevaluatedItems"}
_COMBINING = {
    *("allOf", "anyOf", "oneOf", "if", "dependentSchemas", "dependencies"),
    *references.KEYWORDS,
    *_UNEVALUATED.values(),
}
_TYPING = {"type", "const", "enum", *_COMBINING}


class Reader:
    """One with `bounded` also counts a value outside a range or a pattern as one that does not fit.
    That matters only where a schema chooses."""

    def __init__(self, whole: "Whole", defaults: bool, bounded: bool = False) -> None:
        self._whole = whole
        self._defaults = defaults
        self._bounded = bounded
        # Without this, a recursive union would cost twice as much for each level of a value.
        # The value is kept so that its id is not used again.
        self._referred: dict[tuple[int, int], tuple[Any, Reading]] = {}

    @property
    def _chooser(self) -> "Reader":
        return self if self._bounded else self._bounded_twin

    @cached_property
    def _bounded_twin(self) -> "Reader":
        """A reader that kept itself would hold all that it has read until a collection."""
        return Reader(self._whole, self._defaults, bounded=True)

    def read(self, value: Any, schema: Any) -> Reading:
        if schema is False:
            return Reading(value, Fit.NEVER)
        if type(value) is Shown and value.rebuild is not _as_json:
            reading = self.read(value.form, schema)
            if reading.value is not value.form:
                value = replace(value, form=reading.value)
            return reading._replace(value=value, fault=None)
        # Any other object was made by the embedder, and already is what the tool gets.
        if not isinstance(schema, Mapping) or type(value) not in KINDS:
            return Reading(value, Fit.TAKEN if schema is True else Fit.EXACT)
        reading = self._typed(value, schema)
        if _TYPING.isdisjoint(schema) or (type(value) is int and schema.get("type") == "number"):
            reading = reading._replace(fit=min(reading.fit, Fit.TAKEN))
        if not _COMBINING.isdisjoint(schema):
            reading = self._combined(reading, schema)
        allowed = [schema["const"]] if "const" in schema else list_in(schema, "enum")
        if allowed and not any(_equal(reading.value, each) for each in allowed):
            return misfit(value, f"must be one of {json.dumps(allowed, default=str)[:500]}")
        if allowed and type(value) is bool and reading.fit == Fit.COERCED:
            reading = reading._replace(fit=Fit.EXACT)  # Pydantic finds true among 1 and 2.
        elif allowed and type(value) is str and reading.fit == Fit.COERCED:
            reading = reading._replace(fit=Fit.FORCED)  # Pydantic finds no "1" among 1 and 2.
        if self._bounded:
            if "not" in schema and holds(self.read(reading.value, schema["not"])):
                return reading._replace(fit=Fit.NEVER)
            if not self._is_within(reading.value, schema):
                return reading._replace(fit=min(reading.fit, Fit.NONE))
        if "contentSchema" in schema and schema.get("contentMediaType") == "application/json":
            if type(reading.value) is str and self._whole.guarded:
                return both(reading, self._content(reading.value, schema["contentSchema"]))
        return reading

    def _content(self, text: str, schema: Any) -> Reading:
        """A tool parses a text that it declares to be JSON, so mods see the value."""
        try:
            inner = self.read(parsed(text), schema)
        except TooLongToParse:
            return misfit(text, "holds too many values for mods to check")
        except ValueError:
            return misfit(text, "must be valid JSON text")
        if inner.changed:
            text = _as_json(View(inner.value, arguments=True).original())
        value = Shown(text, inner.value, _as_json) if self._defaults else text
        return Reading(value, inner.fit, fault=inner.fault, changed=inner.changed)

    def _combined(self, reading: Reading, schema: Schema) -> Reading:
        """Go on with the other schemas that `schema` applies to the same value."""
        for keyword in references.KEYWORDS:
            if isinstance(schema.get(keyword), str):
                reading = both(reading, self._follow(reading.value, schema, keyword))
        for part in list_in(schema, "allOf"):
            reading = both(reading, self.read(reading.value, part))
        for choices in filter(None, (list_in(schema, "anyOf"), list_in(schema, "oneOf"))):
            reader = self._chooser if len(choices) - choices.count(_NULL) > 1 else self
            self._whole.chooses |= reader._bounded
            reading = both(reading, reader._chosen(reading.value, choices))
        if "if" in schema:
            self._whole.chooses = True
            test = self._chooser.read(_as_sent(reading.value), schema["if"])
            if holds(test):
                reading = reading._replace(covered=[*reading.covered, *test.covered])
            branch = schema.get("then" if holds(test) else "else")
            reading = both(reading, self.read(reading.value, branch))
        for keyword in ("dependentSchemas", "dependencies"):
            for key, part in part_of(schema, keyword).items():
                if type(reading.value) is dict and _is_given(reading.value, key):
                    reading = both(reading, self.read(reading.value, part))
        keyword = _UNEVALUATED.get(KINDS.get(type(reading.value), ""), "")
        if keyword in schema:
            covered, rest = set(reading.covered), [schema[keyword]]
            reading = both(
                reading, self._inside(reading.value, lambda key: [] if key in covered else rest)
            )
        return reading

    def _chosen(self, value: Any, choices: list[Any]) -> Reading:
        """The tool chooses again once a value has its new types. If it then takes an object for
        another choice, it would keep other keys than it does without mods."""
        readings = self._as_each(value, choices)
        chosen = best(readings)
        if type(value) is str and self._whole.guarded and unions.may_be_parsed(readings, choices):
            return misfit(value, "could be read as a text or as JSON, which mods cannot check")
        if type(value) is str and type(chosen.value) in (dict, list):  # A tool parses it first.
            parsing = Reading(value, Fit.FORCED, changed=True)
            return both(parsing, self._chosen(parsed(value), choices))
        if self._defaults and self._whole.guarded:
            if unions.hangs_on_a_format(chosen, readings, self._whole.strict):
                return misfit(
                    value, "could have two of its types; give every field of the one meant"
                )
        if chosen.value is not value and self._bounded and not (self._defaults or chosen.fault):
            fresh = Reader(self._whole, defaults=False, bounded=True)  # Ours has the old fits.
            again = fresh._as_each(chosen.value, choices)
            own = next(new for old, new in zip(readings, again, strict=True) if old is chosen)
            if (other := best(again)) is not own and (other.has_model or own.has_model):
                return misfit(value, UNCLEAR)
        return chosen

    def _as_each(self, value: Any, choices: list[Any]) -> list[Reading]:
        readings = [self.read(value, choice) for choice in choices]
        # A strict tool validates JSON, where all but an empty dict fit alike and the first wins.
        if self._whole.strict and value != {}:
            return [r._replace(fit=Fit.EXACT) if r.fit > Fit.LOOSE else r for r in readings]
        return readings

    def _follow(self, value: Any, schema: Schema, keyword: str) -> Reading:
        if (target := self._whole.references.target(schema, keyword)) is None:
            if not self._whole.guarded:
                return Reading(value)
            why = f"the tool's schema has no part {schema[keyword]!r:.200} to give its type"
            return misfit(value, f"cannot be checked, since {why}")
        if (key := (id(value), id(target))) not in self._referred:
            self._referred[key] = value, Reading(value)  # A parent may list its own children.
            self._referred[key] = value, (reading := self.read(value, target))
            again = reading.value, reading._replace(changed=False)
            self._referred.setdefault((id(reading.value), id(target)), again)
        return self._referred[key][1]

    def _is_within(self, value: Any, schema: Schema) -> bool:
        def meets(part: Any, keyword: str) -> bool:
            return holds(self.read(part, schema[keyword]))

        if "contains" in schema and type(value) in (list, tuple):
            count = sum(meets(item, "contains") for item in paced(value))
            if not is_within(count, {"minimum": schema.get("minContains", 1)}):
                return False
        if "propertyNames" in schema and type(value) is dict:
            if not all(meets(key, "propertyNames") for key in paced(value)):
                return False
        return is_within(value, schema)

    def _typed(self, value: Any, schema: Schema) -> Reading:
        declared = schema.get("type")
        kinds = [declared] if isinstance(declared, str) else list_in(schema, "type")
        kind = KINDS[type(value)]
        if kind not in kinds:
            kinds = list(map(standard_type, kinds))
        if kinds and kind not in kinds and not (kind == "integer" and "number" in kinds):
            return best([self._coerced(value, wanted, schema) for wanted in kinds])
        if kind == "object":
            return self._object(value, schema)
        if kind == "array":
            return self._array(value, schema)
        if kind != "string" or "format" not in schema:
            return Reading(value)
        # To a tool, "5" is a number for `date | int`, and for `Path | int` whichever comes first.
        return Reading(value, formats.fit_of(value, schema["format"]))

    def _coerced(self, value: Any, kind: object, schema: Schema) -> Reading:
        if (convert := CONVERTERS.get(str(kind))) is None:
            return Reading(value, Fit.LOOSE)  # JSON Schema has no such type.
        if type(value) in (int, float) and schema.get("format") in formats.IN_SECONDS:
            return (
                misfit(value, "must be a text") if self._whole.strict else Reading(value, Fit.LOOSE)
            )
        try:
            made = convert(value)
        except (ValueError, TypeError, KeyError, OverflowError):
            return misfit(value, f"must be a valid {kind}")
        fit = Fit.COERCED if kind in ("boolean", "integer", "number") else Fit.FORCED
        # To JSON Schema, 2.0 is an integer as it stands.
        changed = not (kind == "integer" and type(value) is float)
        is_listed = type(value) in (bool, float) and ("enum" in schema or "const" in schema)
        if self._whole.strict and not is_listed:  # Pydantic finds true and 1.0 among 1 and 2.
            return misfit(value, f"must be a valid {kind}")
        return both(Reading(made, fit, changed=changed), self._typed(made, schema))

    def _object(self, value: dict[str, Any], schema: Schema) -> Reading:
        named, patterns = part_of(schema, "properties"), part_of(schema, "patternProperties")
        rest = [schema["additionalProperties"]] if "additionalProperties" in schema else []

        def parts_for(key: Any) -> list[Any]:
            parts = [named[key]] if key in named else []
            if patterns:
                parts += (part for each, part in patterns.items() if matches(str(key), each))
            return parts or rest

        reading = self._inside(value, parts_for)
        left_out = {
            name: Shown(OMITTED, default)
            for name in (named if self._defaults else ())
            if name not in value and (default := self._default_of(named[name])) is not None
        }
        required = (name for name in list_in(schema, "required") if type(name) is str)
        whole = all(_is_given(value, name) for name in required)
        fit = Fit.TAKEN if "properties" in schema else Fit.EXACT
        return Reading(
            reading.value | left_out if left_out else reading.value,
            min(reading.fit, fit if whole else Fit.NONE),
            reading.fields + sum(_is_given(value, name) for name in named),
            reading.fault or near_names(value, named),
            reading.changed,
            reading.covered,
            reading.has_model or "properties" in schema,
        )

    def _default_of(self, field: Any, depth: int = 4) -> Any:
        if not (isinstance(field, Mapping) and depth):
            return None
        if "default" in field or _COMBINING.isdisjoint(field):
            return field.get("default")
        choices = [each for each in list_in(field, "anyOf") if each != _NULL]
        parts = list_in(field, "allOf") + (choices if len(choices) == 1 else [])
        if isinstance(field.get("$ref"), str):
            parts.append(self._whole.references.target(field, "$ref"))
        defaults = (self._default_of(part, depth - 1) for part in parts)
        return next((each for each in defaults if each is not None), None)

    def _array(self, value: list[Any] | tuple[Any, ...], schema: Schema) -> Reading:
        older = isinstance(schema.get("items"), list)
        first, others = ("items", "additionalItems") if older else ("prefixItems", "items")
        placed, rest = list_in(schema, first), [schema[others]] if others in schema else []
        return self._inside(value, lambda place: placed[place : place + 1] or rest)

    def _inside(self, value: Any, parts_for: Callable[[Any], list[Any]]) -> Reading:
        """Read each item of an object or an array by the schemas for its key or place."""
        new, covered = dict[Any, Any](), []
        fit, fields, fault, changed, has_model = Fit.EXACT, 0, None, False, False
        for key, item in paced(value.items()) if type(value) is dict else enumerate(paced(value)):
            for part in parts_for(key):
                inner = self.read(item, part)
                if inner.value is not item:
                    item = new[key] = inner.value
                if fault is None and inner.fault is not None:
                    fault = Fault(inner.fault.text, (str(key), *inner.fault.path))
                fit, fields = min(fit, inner.fit), fields + inner.fields
                changed, has_model = changed or inner.changed, has_model or inner.has_model
                covered.append(key)
        if new and type(value) is dict:
            value = value | new
        elif new:
            value = type(value)(new.get(place, item) for place, item in enumerate(paced(value)))
        return Reading(value, fit, fields, fault, changed, covered, has_model)


class Whole:
    """What the readers of one schema share."""

    def __init__(self, root: Schema, guarded: bool, strict: bool = False) -> None:
        self.root = root
        self.guarded = guarded
        self.strict = strict
        self.chooses = False

    @cached_property
    def references(self) -> references.References:
        return references.References(self.root)


def _as_sent(value: Any) -> Any:
    """Without the defaults that mods are shown, which meet no condition."""
    if type(value) is not dict:
        return value
    return {key: item for key, item in paced(value.items()) if _is_given(value, key)}


def _is_given(value: dict[str, Any], key: str) -> bool:
    return key in value and not (type(item := value[key]) is Shown and item.original is OMITTED)


def _equal(value: Any, allowed: Any) -> bool:
    try:
        return same(value, allowed)
    except TypeError:  # They are equal to Python, and hold an integer too long to encode.
        return True


def part_of(schema: Schema, keyword: str) -> Schema:
    part = schema.get(keyword)
    return part if isinstance(part, Mapping) else {}


def list_in(schema: Schema, keyword: str) -> list[Any]:
    part = schema.get(keyword)
    return part if isinstance(part, list) else []
