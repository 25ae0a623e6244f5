"""What a tool gets once mods have rewritten its arguments."""

import json
from typing import Any

from modhost._base.pacing import paced
from modhost._tools.schemas.arguments import conformed, json_texts
from modhost._tools.schemas.reader import Schema
from modhost._tools.schemas.readings import Misfit
from modhost._tools.unclear_texts import refusal
from modhost._tools.views import View
from modhost_abi.events.fields import same


def final_arguments(
    sent: View,
    rewritten: dict[str, Any],
    schema: Schema | None,
    strict: bool,
    several: bool,
    may_parse: bool,
) -> dict[str, Any]:
    """Raises `Misfit`. `several` says that more than one guard hears the call, and `may_parse`
    that the tool's server may parse JSON text."""
    final: dict[str, Any] = sent.merged(rewritten)
    if schema is None:
        return final
    # The guards below the mod that rewrote have judged the value as it wrote it.
    typed = conformed(final, schema, defaults=False, strict=strict)
    for name in final:
        if typed[name] is not final[name]:
            if not same(*(View(each[name], arguments=True).shown for each in (final, typed))):
                raise Misfit(
                    f"{name!s:.200} does not have the type that the tool's schema declares"
                )
    if several or may_parse:
        whole = conformed(typed, schema, defaults=True, strict=strict)
        if several:
            _check_seen(rewritten, View(whole, arguments=True).shown)
        if may_parse and (unclear := json_texts(whole, schema)):
            raise refusal(unclear)
    return typed


def _check_seen(seen: Any, whole: Any) -> None:
    """A guard below the mod that left an argument out has not seen the default that it gets."""
    if type(seen) is type(whole) is list:
        for pair in zip(paced(seen), whole, strict=False):
            _check_seen(*pair)
    elif type(seen) is type(whole) is dict:
        for name in paced(whole):
            if name not in seen:
                raise Misfit(f"{name:.200} is left out but has a default; pass its value")
            _check_seen(seen[name], whole[name])
    elif type(seen) is str and seen != whole and _spells(seen, whole):
        raise Misfit("a text that the tool parses as JSON was added, which guards would not see")


def _spells(text: str, value: Any) -> bool:
    """Items also differ where a set has changed its order."""
    if isinstance(value, dict | list):
        return text.lstrip().startswith("{" if isinstance(value, dict) else "[")
    try:
        return bool(json.loads(text) == value)
    except (ValueError, RecursionError):
        return False
