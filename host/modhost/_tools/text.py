"""Results as text."""

import json

from modhost._tools.views import View


def as_text(result: object) -> str:
    """What a model reads of a result: itself if it is text, and otherwise its JSON."""
    if isinstance(result, str):
        return result
    try:
        return json.dumps(result, ensure_ascii=False, default=lambda part: View(part).shown)
    except TypeError:  # It has keys that JSON lacks.
        return json.dumps(View(result).shown, ensure_ascii=False)
