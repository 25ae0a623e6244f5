"""Mods see the value of a `pydantic.Json` field, which is validated again from its text."""

from itertools import chain, repeat
from typing import Any

from pydantic_core import to_json


def with_texts(value: Any, schema: Any, definitions: dict[str, Any]) -> Any:
    if not isinstance(schema, dict) or value is None:
        return value
    if "contentSchema" in schema:
        return to_json(with_texts(value, schema["contentSchema"], definitions)).decode()
    if target := definitions.get(str(schema.get("$ref")).removeprefix("#/$defs/")):
        return with_texts(value, target, definitions)
    if len(choices := [each for each in schema.get("anyOf", ()) if each != {"type": "null"}]) == 1:
        return with_texts(value, choices[0], definitions)
    if type(value) is dict and ({"properties", "additionalProperties"} & schema.keys()):
        named, rest = schema.get("properties", {}), schema.get("additionalProperties")
        return {k: with_texts(v, named.get(k, rest), definitions) for k, v in value.items()}
    if type(value) in (list, tuple) and ({"items", "prefixItems"} & schema.keys()):
        parts = chain(schema.get("prefixItems", ()), repeat(schema.get("items")))
        return [with_texts(*pair, definitions) for pair in zip(value, parts, strict=False)]
    return value


def was_parsed(passed: Any, got: Any) -> bool:
    """Whether validation has read a text as JSON, as it may within a union."""
    if type(passed) is str:
        is_unquoted = type(got) is str and got != passed and passed.lstrip().startswith('"')
        return is_unquoted or got is None or type(got) in (dict, list, bool, int, float)
    if type(passed) is type(got) is dict:
        return any(was_parsed(passed[key], got[key]) for key in passed.keys() & got.keys())
    if type(passed) in (list, tuple) and type(got) is list:
        return any(map(was_parsed, passed, got))
    return False
