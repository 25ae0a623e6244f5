"""What becomes of an argument that an MCP server may read either as a text or as its JSON value.

A guard can judge only one of the two. To raise the call for each would have guards count it twice.
"""

from collections.abc import Iterator
from itertools import product
from typing import Any

from modhost._base.records import JsonText
from modhost._tools.schemas.arguments import conformed, json_texts
from modhost._tools.schemas.reader import Schema
from modhost._tools.schemas.readings import Misfit
from modhost._tools.views import View

Fields = dict[str, Any]

_MOST_COMBINED = 4


def settled(given: Fields, schema: Schema, mode: JsonText) -> tuple[Fields, Fields]:
    """Conformed arguments with those parsed that `mode` says, and the values of those that are
    still unclear. Not even a server that parses does so for every "null"."""
    found = json_texts(given, schema)
    parsed = {name: found[name] for name in found if mode == "parse" and found[name] is not None}
    unclear = {name: found[name] for name in found if name not in parsed}
    return _with(parsed, given, schema) if parsed else given, unclear


def forms(given: Fields, unclear: Fields, schema: Schema) -> list[Fields] | None:
    """All that a server may make of the arguments, as mods would see it. None if that is much."""
    if len(unclear) > _MOST_COMBINED:
        return None
    both = [View(each, arguments=True).shown for each in (given, _with(unclear, given, schema))]
    return list(_combined(both, list(unclear)))


def refusal(unclear: Fields) -> Misfit:
    name, value = next(iter(unclear.items()))
    remedy = "write null without quotes" if value is None else "send it as a value"
    return Misfit(f"{name:.200} is JSON text, which the server may or may not parse; {remedy}")


def _with(values: Fields, given: Fields, schema: Schema) -> Fields:
    return conformed(View(given, arguments=True).original() | values, schema, defaults=True)


def _combined(both: list[Fields], names: list[str]) -> Iterator[Fields]:
    for choice in product(both, repeat=len(names)):
        yield both[0] | {name: each[name] for name, each in zip(names, choice, strict=True)}
