"""Reads a call's arguments by the tool's JSON schema, so that guards see what the tool will.

A tool may take `"yes"` for `true`, apply a default, or match `Force` to `force`, all after the mods
have looked. So values get their declared types first, and one that cannot is refused. Ranges,
patterns and missing arguments only decide which type that is, and are left for the tool to check.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from modhost._base.errors import InvalidValue
from modhost._tools.schemas.json_text import parsed_arguments
from modhost._tools.schemas.names import twins
from modhost._tools.schemas.reader import Reader, Schema, Whole, part_of
from modhost._tools.schemas.readings import Misfit, Reading, misfit

_MOST_READINGS = 8


def conformed(
    arguments: dict[str, Any],
    schema: Schema,
    *,
    defaults: bool,
    guarded: bool = True,
    strict: bool = False,
) -> dict[str, Any]:
    """With `defaults`, mods see those of the arguments left out, which the tool applies itself.
    If `guarded`, a value is refused when the part of the schema with its type is missing.
    If `strict`, so is one that would have to be converted."""
    with _within_limits():
        reading = _settled(arguments, Whole(schema, guarded, strict), defaults)
    fault = reading.fault or twins(arguments, part_of(schema, "properties"))
    if fault is not None:
        raise Misfit(f"{'.'.join(fault.path)[:200] or 'the input'} {fault.text}")
    typed: dict[str, Any] = reading.value
    return typed


def json_texts(arguments: dict[str, Any], schema: Schema) -> dict[str, Any]:
    """The values of the conformed arguments that an MCP server may yet parse."""
    with _within_limits():
        return dict(parsed_arguments(arguments, Whole(schema, guarded=True)))


@contextmanager
def _within_limits() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise InvalidValue("a tool's arguments or its schema are nested too deeply") from None
    except TimeoutError:
        raise Misfit("a pattern in its schema takes too long on one of the texts") from None


def _settled(arguments: dict[str, Any], whole: Whole, defaults: bool) -> Reading:
    """With its new types, a value may meet another `if`, or suit another choice of a union."""
    reader = Reader(whole, defaults)
    for _ in range(_MOST_READINGS):
        reading = reader.read(arguments, whole.root)
        if reading.fault or not whole.chooses:
            return reading
        # The tool chooses before it applies any default.
        bare = Reader(whole, defaults=False).read(arguments, whole.root) if defaults else reading
        if bare.fault or not reading.changed:
            return bare if bare.fault else reading
        arguments = bare.value
    return misfit(arguments, "has a value to which the tool's schema gives two types")
