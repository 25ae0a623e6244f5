"""Finds the arguments that an MCP server may read as JSON, although they fit as texts.

The Python MCP SDK parses a list, an object or null out of the text of every argument that is not
declared as only a text. Other servers keep the text, and no schema says which kind it came from.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from modhost._tools.schemas.conversions import TooLongToParse, parsed
from modhost._tools.schemas.reader import UNCLEAR, Reader, Whole, list_in, part_of
from modhost._tools.schemas.readings import Fit, Misfit

_PARSED = re.compile(r"\s*(\[|\{|null\s*$)")
_DEEPEST = 8


def parsed_arguments(arguments: dict[str, Any], whole: Whole) -> Iterator[tuple[str, Any]]:
    """The SDK rejects a text whose value would not fit, and other servers take the text."""
    for name, field in part_of(whole.root, "properties").items():
        text = arguments.get(name)
        if type(text) is not str or not (start := _PARSED.match(text)):
            continue
        if {*_kinds(field, whole, _DEEPEST)} <= {"string", "null"}:
            # The SDK parses null for an optional `NewType`, whose schema is any optional text's.
            # It writes that as a union, never with a list of types.
            if start[1] in "[{" or "type" in field:
                continue
        try:
            value = parsed(text)
            reading = Reader(whole, defaults=False, bounded=True).read(value, field)
        except TooLongToParse:
            raise Misfit(f"{name:.200} is too long for JSON text; send it as a value") from None
        except ValueError:
            continue
        if reading.fit > Fit.NONE or (reading.fault and reading.fault.text == UNCLEAR):
            yield name, value


def _kinds(field: Any, whole: Whole, depth: int) -> Iterator[str]:
    if not (isinstance(field, Mapping) and depth):
        yield "any"
        return
    parts = list_in(field, "anyOf") + list_in(field, "oneOf")
    if isinstance(field.get("$ref"), str):
        parts.append(whole.references.target(field, "$ref"))
    if "type" in field or not parts:
        yield from map(str, list_in(field, "type") or [field.get("type", "any")])
    else:
        for part in parts:
            yield from _kinds(part, whole, depth - 1)
