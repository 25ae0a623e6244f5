"""What becomes of a result that mods have made large, as `call_tool`'s `on_large` says."""

from collections.abc import Sequence
from typing import Any, Literal

import orjson

from modhost._base.pacing import paced
from modhost._tools.growth import MANY_VALUES, Outgrown, outgrows
from modhost._tools.text import as_text_paced
from modhost._tools.views import View

OnLarge = Literal["keep", "text", "deny"]

_LONG_TEXT = 1 << 20
_STRUCTURED_FACTOR = 5  # A result that must keep its structure is only serialised, which is quick.


def bounded(result: Any, outputs: Sequence[View], on_large: OnLarge, most: int) -> Any:
    """The mods' result with the originals of the tool's outputs, or its JSON text. Raises
    `Outgrown`. A text would lose a stand-in's file, or show its hidden parts."""
    shown = [output.shown for output in outputs]
    is_plain = all(isinstance(each.shown, str) or not each.has_stand_ins for each in outputs)
    if on_large == "text" and is_plain:
        if outgrows(result, shown, MANY_VALUES) or _has_long_text(result, shown):
            has_originals = outputs and not isinstance(shown[-1], str)
            result = as_text_paced(_merged(result, outputs) if has_originals else result)
    elif on_large != "keep":
        factor = _STRUCTURED_FACTOR if on_large == "deny" else 1
        if outgrows(result, shown, most * factor):
            raise Outgrown(most, factor)
    return _merged(result, outputs) if outputs else result


def _has_long_text(result: Any, shown: list[Any]) -> bool:
    """A framework would encode it several times in one go. Content blocks, such as an image, are
    no data for a model to read as JSON."""
    if type(result) not in (dict, list) or (size := len(orjson.dumps(result))) < _LONG_TEXT:
        return False
    items = result if type(result) is list else [result]
    if any(type(item) is dict and "type" in item for item in paced(items)):
        return False
    return size > _LONG_TEXT + 2 * len(orjson.dumps(shown))


def _merged(result: Any, outputs: Sequence[View]) -> Any:
    return outputs[-1].merged(result, outputs[:-1])
