"""Finds what else an MCP server may read in arguments that are texts, and fit as texts.

The Python MCP SDK parses a list, an object or null out of the text of every argument that is not
declared as only a text. Other servers keep the text, and no schema says which kind it came from.
"""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import combinations
from typing import Any

from modhost._tools.schemas.conversions import is_too_long_to_parse
from modhost._tools.schemas.reader import UNCLEAR, Reader, Whole, list_in, part_of
from modhost._tools.schemas.readings import Fit, Misfit

_PARSED = re.compile(r"\s*(\[|\{|null\s*$)")
_MOST_NULLS = 2
_DEEPEST = 8


def parsed_texts(arguments: dict[str, Any], whole: Whole) -> list[dict[str, Any]]:
    """Each set of arguments that a server may parse, with their values.

    Lists and objects are parsed all or none. Whether a null is depends on a Python type that the
    schema does not show, so there every combination counts.
    """
    parsed = dict(_fitting(arguments, whole))
    nulls = [name for name in parsed if parsed[name] is None]
    if len(nulls) > _MOST_NULLS:
        raise Misfit(f'{nulls[0]:.200} and others are the text "null"; write null without quotes')
    certain = {name: value for name, value in parsed.items() if value is not None}
    chosen = (each for count in range(len(nulls) + 1) for each in combinations(nulls, count))
    return [certain | dict.fromkeys(names) for names in chosen if certain or names]


def _fitting(arguments: dict[str, Any], whole: Whole) -> Iterator[tuple[str, Any]]:
    """The SDK rejects a text whose value would not fit, and other servers take the text."""
    for name, field in part_of(whole.root, "properties").items():
        text = arguments.get(name)
        if type(text) is not str or not (start := _PARSED.match(text)):
            continue
        if start[1] in "[{" and _is_only_text(field, whole, _DEEPEST):
            continue
        if is_too_long_to_parse(text):
            raise Misfit(f"{name:.200} is too long for JSON text; send it as a value")
        with suppress(ValueError):
            value = json.loads(text)
            reading = Reader(whole, defaults=False, bounded=True).read(value, field)
            if reading.fit > Fit.NONE or (reading.fault and reading.fault.text == UNCLEAR):
                yield name, value


def _is_only_text(field: Any, whole: Whole, depth: int) -> bool:
    """A file's content is often JSON, and may be too long to parse."""
    if not (isinstance(field, Mapping) and depth):
        return False
    parts = list_in(field, "anyOf") + list_in(field, "oneOf")
    if isinstance(field.get("$ref"), str):
        parts.append(whole.references.target(field, "$ref"))
    if "type" in field or not parts:
        kinds = list_in(field, "type") or [field.get("type")]
        return all(kind in ("string", "null") for kind in kinds)
    return all(_is_only_text(part, whole, depth - 1) for part in parts)
