"""The options that a manifest declares in `userConfig`, and the values given for them."""

import math
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec

_TYPES = ("string", "number", "boolean", "directory", "file")
_Label = Annotated[str, msgspec.Meta(min_length=1, max_length=64)]


class Option(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    type: str
    title: str
    description: str
    required: bool = False
    default: str | int | float | bool | list[str] | None = None
    sensitive: bool = False
    multiple: bool = False
    min: int | float | None = None
    max: int | float | None = None
    options: Annotated[list[_Label], msgspec.Meta(min_length=1)] | None = None

    def __post_init__(self) -> None:
        if self.type not in _TYPES:
            raise ValueError(f"`type` is {self.type!r:.40}; write one of {', '.join(_TYPES)}")
        if self.options is None:
            return
        if self.type != "string" or self.multiple or self.sensitive:
            raise ValueError("`options` needs a string field that is not multiple or sensitive")
        if self.default not in self.options and not (self.default is None and self.required):
            raise ValueError("`options` needs a `default` that it lists, or `required`")

    def schema(self) -> dict[str, Any]:
        fields: dict[str, Any] = msgspec.to_builtins(self)
        return {name: value for name, value in fields.items() if value is not None}

    def settle(self, given: object) -> object:
        """The value that the mod gets."""
        if given is not None and (self.options is None or given in self.options):
            return given
        return "" if self.default is None else self.default

    def fault(self, value: object) -> str | None:
        """What is wrong with a settled value. It may be a secret, so it is never quoted."""
        if value == "" or (self.multiple and value in ([], ())):
            if self.required and self.options:
                return f"is required, and must be one of {self.options}"
            return "is required but not provided" if self.required else None
        if self.type == "boolean":
            return None if isinstance(value, bool) else "must be a boolean"
        if self.type == "number":
            return self._number_fault(value)
        items = value if self.multiple and isinstance(value, list | tuple) else [value]
        if all(isinstance(item, str) for item in items):
            return None
        return "must be a list of strings" if self.multiple else "must be a string"

    def _number_fault(self, value: object) -> str | None:
        if isinstance(value, bool) or not isinstance(value, int | float):
            return "must be a number"
        if not -math.inf < value < math.inf:
            return "must be a finite number"
        if self.min is not None and value < self.min:
            return f"must be at least {self.min}"
        if self.max is not None and value > self.max:
            return f"must be at most {self.max}"
        return None


def secrets_in(declared: Mapping[str, Option], values: Mapping[str, Any]) -> set[str]:
    """The sensitive values, as text."""
    found: set[str] = set()
    for key, option in declared.items():
        if option.sensitive:
            value = values.get(key)
            items = value if isinstance(value, list | tuple) else [value]
            found.update(str(item) for item in items if not isinstance(item, bool | None))
    return found - {""}
