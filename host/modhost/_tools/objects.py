"""Copies of models, dataclasses and their like, with the fields that mods have changed."""

from collections.abc import Mapping
from copy import copy
from typing import Any


def field_names(value: Any, *, by_alias: bool) -> dict[str, str]:
    """A pydantic object's attributes, by the names that its JSON has for them."""
    fields = getattr(type(value), "__pydantic_fields__", {})
    return {
        (by_alias and field.serialization_alias) or name: name for name, field in fields.items()
    }


def with_fields(original: Any, changes: Mapping[str, Any]) -> Any:
    """Raises `AttributeError`, `TypeError` or `ValueError` if the class cannot hold them."""
    made = copy(original)
    validator = getattr(original, "__pydantic_validator__", None)
    fields = field_names(original, by_alias=False)
    for name, value in changes.items():
        if validator is None:
            object.__setattr__(made, name, value)
        elif name in fields and type(value) is type(getattr(original, name)):
            object.__setattr__(made, name, value)  # "[redacted]" need not pass its validators.
        elif name not in getattr(original, "__pydantic_computed_fields__", ()):
            validator.validate_assignment(made, name, value)
    return made
