"""Parses the arguments that an MCP server may read as JSON text, although a text would fit.

The Python MCP SDK parses a list, an object or null out of the text of every argument that is not
declared as only a text or a scalar.
"""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from modhost._tools.schemas.conversions import is_too_long_to_parse
from modhost._tools.schemas.reader import Reader, Whole, list_in, part_of
from modhost._tools.schemas.readings import Fit, Misfit

_PARSED = re.compile(r"\s*(\[|\{|null\s*$)")
_CLASSES = {"format", "enum", "const"}  # With these, a text is a class of its own, such as a path.
_DEEPEST = 8


def parsed_arguments(arguments: dict[str, Any], whole: Whole) -> Iterator[tuple[str, Any]]:
    """A text whose value would not fit stays: the SDK then rejects it, and others take the text."""
    for name, field in part_of(whole.root, "properties").items():
        text = arguments.get(name)
        if type(text) is str and _PARSED.match(text) and not _takes_text(field, whole):
            if is_too_long_to_parse(text):
                raise Misfit(f"{name:.200} is too long for JSON text; send it as a value")
            with suppress(ValueError):
                value, reader = json.loads(text), Reader(whole, defaults=False, bounded=True)
                if reader.read(value, field).fit > Fit.NONE:
                    yield name, value


def _takes_text(field: Any, whole: Whole) -> bool:
    """Only for `str` and `str | None`, since `Decimal` has the schema of `float | str`."""
    choices = _choices(field, whole, _DEEPEST)
    return all(kind in ("string", "null") and _CLASSES.isdisjoint(part) for kind, part in choices)


def _choices(field: Any, whole: Whole, depth: int) -> Iterator[tuple[Any, Mapping[str, Any]]]:
    """Each type that a field may have, with the part that declares it. None stands for any."""
    if not (isinstance(field, Mapping) and depth):
        yield None, {}
        return
    parts = list_in(field, "anyOf") + list_in(field, "oneOf")
    if isinstance(field.get("$ref"), str):
        parts.append(whole.references.target(field, "$ref"))
    if "type" in field or not parts:
        yield from ((kind, field) for kind in list_in(field, "type") or [field.get("type")])
    else:
        for part in parts:
            yield from _choices(part, whole, depth - 1)
