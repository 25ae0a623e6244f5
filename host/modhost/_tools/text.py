"""Results as text."""

import io
import json

from modhost._base.pacing import pause
from modhost._tools.growth import MANY_VALUES, outgrows
from modhost._tools.views import View

_ENCODER = json.JSONEncoder(ensure_ascii=False, default=lambda part: View(part).shown)


def as_text(result: object) -> str:
    """What a model reads of a result: itself if it is text, and otherwise its JSON."""
    if isinstance(result, str):
        return result
    try:
        return _ENCODER.encode(result)
    except TypeError:  # It has keys that JSON lacks.
        return _ENCODER.encode(View(result).shown)


def as_text_paced(result: object) -> str:
    """`as_text`, for a walk."""
    if not outgrows(result, None, MANY_VALUES):
        return as_text(result)
    text = io.StringIO()
    try:
        for piece in _ENCODER.iterencode(result):
            text.write(piece)
            pause()
    except TypeError:
        return as_text(result)
    return text.getvalue()
