"""Follows a `$ref` within a JSON schema."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote


def pointed_at(root: Any, reference: str) -> Any:
    """What a reference such as "#/$defs/item" leads to, or None."""
    for step in unquote(reference).split("/")[1:]:
        if isinstance(root, list):
            root = {str(place): item for place, item in enumerate(root)}
        step = step.replace("~1", "/").replace("~0", "~")
        root = root.get(step) if isinstance(root, Mapping) else None
    return root
