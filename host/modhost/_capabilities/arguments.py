"""Checking a call's final arguments, which the mod and any hook on the way may have written."""

from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from modhost._base.errors import CallError

_Shape = TypeVar("_Shape")


def shaped(e: Mapping[str, Any], shape: type[_Shape]) -> _Shape:
    try:
        return msgspec.convert(e, shape)
    except msgspec.ValidationError as error:
        raise CallError(f"bad arguments: {error!s:.300}".replace("`$.", "`"), "invalid") from None
