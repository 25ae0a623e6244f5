"""Checks a mod's tool when it is registered.

A model's API rejects the whole request if one tool in it is malformed, and so would every later
request of the agent. These are the rules that the common APIs and frameworks have between them.
"""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import msgspec

from modhost._base.errors import CallError
from modhost._base.pointers import pointed_at

_LONGEST_NAME = 64
_NAME = re.compile(r"[A-Za-z0-9_-]+")
_ARGUMENT = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_NOT_AT_THE_TOP = ("anyOf", "oneOf", "allOf", "not", "enum", "$ref")
# The keywords that hold schemas.
_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_LISTED = ("prefixItems", "anyOf", "oneOf", "allOf")
_SINGLE = (
    *("items", "unevaluatedItems", "contains", "not", "if", "then", "else"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
)
# With each `$ref` written out, as frameworks do.
_MOST_PARTS = 2000
_DEEPEST = 24

_Json = dict[str, Any]
_Part = _Json | bool
_Type = Literal["object", "array", "string", "number", "integer", "boolean", "null"]
_Count = Annotated[int, msgspec.Meta(ge=0)]
_Choices = Annotated[list[_Json], msgspec.Meta(min_length=1)]


class _Keywords(msgspec.Struct, rename="camel"):
    """The types of JSON Schema's keywords, one level deep. Unknown keywords are allowed."""

    type: _Type | Annotated[list[_Type], msgspec.Meta(min_length=1)] = "object"
    ref: str = msgspec.field(default="", name="$ref")
    defs: dict[str, _Json] = msgspec.field(default={}, name="$defs")
    definitions: dict[str, _Json] = {}
    properties: dict[str, _Json] = {}
    pattern_properties: dict[str, _Part] = {}
    dependent_schemas: dict[str, _Part] = {}
    dependent_required: dict[str, list[str]] = {}
    additional_properties: _Part = True
    unevaluated_properties: _Part = True
    property_names: _Part = True
    items: _Part = True
    unevaluated_items: _Part = True
    contains: _Part = True
    not_: _Part = msgspec.field(default=True, name="not")
    if_: _Part = msgspec.field(default=True, name="if")
    then: _Part = True
    else_: _Part = msgspec.field(default=True, name="else")
    prefix_items: _Choices = []
    any_of: _Choices = []
    one_of: _Choices = []
    all_of: _Choices = []
    required: list[str] = []
    enum: Annotated[list[Any], msgspec.Meta(min_length=1)] = []
    examples: list[Any] = []
    title: str = ""
    description: str = ""
    format: str = ""
    pattern: str = ""
    minimum: float = 0
    maximum: float = 0
    exclusive_minimum: float = 0
    exclusive_maximum: float = 0
    multiple_of: Annotated[float, msgspec.Meta(gt=0)] = 1
    min_length: _Count = 0
    max_length: _Count = 0
    min_items: _Count = 0
    max_items: _Count = 0
    min_properties: _Count = 0
    max_properties: _Count = 0
    unique_items: bool = False


def full_name(mod: str, tool: str) -> str:
    return f"mcp__{mod}__{tool}"


def name_fault(mod: str, tool: str) -> str | None:
    name = full_name(mod, tool)
    if not (tool and _NAME.fullmatch(name)):
        return (
            f"a model would know the tool as {name!r:.140}, but takes only ASCII letters, digits, "
            "_ and -; rename the tool or the mod"
        )
    if len(name) > _LONGEST_NAME:
        return (
            f"a model would know the tool as {name:.140}, which has {len(name)} characters, but "
            f"takes at most {_LONGEST_NAME}; shorten the name of the tool or the mod"
        )
    return None


def check_schema(schema: _Json) -> None:
    """Raises `CallError`. An array without `items` gets `{}`, which means the same."""
    if schema.get("type", "object") != "object" or any(key in schema for key in _NOT_AT_THE_TOP):
        why = f'must be {{"type": "object", ...}} with none of {", ".join(_NOT_AT_THE_TOP)}'
        raise _invalid("", f"{why}; put choices under a property")
    pending, count = [("", schema, 0)], 0
    while pending:
        place, part, depth = pending.pop()
        if (count := count + 1) > _MOST_PARTS or depth > _DEEPEST:
            why = f"is nested over {_DEEPEST} deep, or has over {_MOST_PARTS:,} parts"
            raise _invalid("", f"{why} with each $ref written out; none may lead to itself")
        keywords = _keywords(place, part)
        if "array" in keywords.type:
            part.setdefault("items", {})
        inner = [(f"{place}.{name:.40}", each) for name, each in _inner(part) if each]
        if "$ref" in part:
            inner.append((place, _target(schema, keywords.ref, place)))
        pending += [(where, each, depth + 1) for where, each in inner if isinstance(each, dict)]
    for name in schema.get("properties", ()):
        if not _ARGUMENT.fullmatch(name):
            why = "an argument's name is 1 to 64 ASCII letters, digits, _, . and -"
            raise _invalid("", f"has the property {name!r:.80}; {why}")


def _inner(part: _Json) -> Iterator[tuple[str, _Part]]:
    """The schemas inside a checked one, each with its name."""
    for keyword, value in part.items():
        if keyword in _BY_NAME:
            yield from value.items()
        elif keyword in _LISTED:
            yield from ((f"{keyword}.{index}", each) for index, each in enumerate(value))
        elif keyword in _SINGLE:
            yield keyword, value


def _keywords(place: str, part: _Json) -> _Keywords:
    try:
        keywords = msgspec.convert(part, _Keywords)
    except msgspec.ValidationError as error:
        raise _invalid(place, f"is not JSON Schema: {error!s:.200}".replace("`$.", "`")) from None
    if len(set(keywords.required)) < len(keywords.required):
        raise _invalid(place, "has a name twice in `required`")
    if any(key in part for key in ("$dynamicRef", "$recursiveRef")) or (place and "$id" in part):
        raise _invalid(place, 'may refer to other schemas only by "$ref": "#/..."')
    return keywords


def _target(schema: _Json, reference: str, place: str) -> _Json:
    """A framework might fetch any reference but one into the schema itself."""
    found = pointed_at(schema, reference) if reference.startswith("#/") else None
    if not isinstance(found, dict):
        why = 'it must lead to a part of this schema, such as "#/$defs/item"'
        raise _invalid(place, f"has the $ref {reference!r:.80}; {why}")
    return found


def _invalid(place: str, why: str) -> CallError:
    return CallError(f"inputSchema{place:.200} {why}", "invalid")
