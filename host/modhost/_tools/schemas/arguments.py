"""Reads a call's arguments by the tool's JSON schema, so that guards see what the tool will.

A tool may take `"yes"` for `true`, apply a default, or match `Force` to `force`, all after the mods
have looked. So values get their declared types first, and one that cannot is refused. Ranges,
patterns and missing arguments only decide which type that is, and are left for the tool to check.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from modhost._base.errors import InvalidValue
from modhost._tools.schemas.conversions import is_too_long_to_parse
from modhost._tools.schemas.names import twins
from modhost._tools.schemas.reader import Reader, Schema, Whole, list_in, part_of
from modhost._tools.schemas.readings import Fit, Reading, misfit

_MOST_READINGS = 8


class Misfit(Exception):
    """An argument that the tool might read differently than a guard. The text is for the model."""


def conformed(
    arguments: dict[str, Any], schema: Schema, *, defaults: bool, guarded: bool = True
) -> dict[str, Any]:
    """With `defaults`, mods see those of the arguments left out, which the tool applies itself.
    If `guarded`, a value is refused when the part of the schema with its type is missing."""
    try:
        reading = _settled(arguments, Whole(schema, guarded), defaults)
    except RecursionError:
        raise InvalidValue("a tool's arguments or its schema are nested too deeply") from None
    except TimeoutError:
        raise Misfit("a pattern in its schema takes too long on one of the texts") from None
    fault = reading.fault or twins(arguments, part_of(schema, "properties"))
    if fault is not None:
        raise Misfit(f"{'.'.join(fault.path)[:200] or 'the input'} {fault.text}")
    whole: dict[str, Any] = reading.value
    return whole


def _settled(arguments: dict[str, Any], whole: Whole, defaults: bool) -> Reading:
    """With its new types, a value may meet another `if`, or suit another choice of a union."""
    reader = Reader(whole, defaults)
    arguments = arguments | dict(_sent_as_text(arguments, whole))
    for _ in range(_MOST_READINGS):
        reading = reader.read(arguments, whole.root)
        if reading.fault or not (reading.changed and whole.chooses):
            return reading
        # The tool chooses before it applies any default.
        arguments = Reader(whole, defaults=False).read(arguments, whole.root).value
    return misfit(arguments, "has a value to which the tool's schema gives two types")


def _sent_as_text(arguments: dict[str, Any], whole: Whole) -> Iterator[tuple[str, Any]]:
    """The Python MCP SDK parses an argument's JSON text even where it may be a text."""
    for name, field in part_of(whole.root, "properties").items():
        text = arguments.get(name)
        if type(text) is str and text.lstrip()[:1] in ("[", "{") and _is_text_or_more(field):
            if is_too_long_to_parse(text):
                raise Misfit(f"{name:.200} is too long for JSON text; send it as a value")
            with suppress(ValueError):
                reader = Reader(whole, defaults=False, bounded=True)
                if reader.read(parsed := json.loads(text), field).fit > Fit.NONE:
                    yield name, parsed


def _is_text_or_more(field: Any) -> bool:
    choices = list_in(field, "anyOf") if isinstance(field, Mapping) else ()
    kinds = [choice.get("type") for choice in choices if isinstance(choice, Mapping)]
    return "string" in kinds and any(kind in (None, "array", "object") for kind in kinds)
