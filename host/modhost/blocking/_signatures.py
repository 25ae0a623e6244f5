"""The blocking API's parameters are written once, in the async API."""

from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

_Result = TypeVar("_Result")
_Parameters = ParamSpec("_Parameters")


def takes_what(
    namesake: Callable[Concatenate[Any, _Parameters], object],
) -> Callable[[Callable[..., _Result]], Callable[Concatenate[Any, _Parameters], _Result]]:
    """Give a method the parameters of its async namesake, for type checkers and editors."""
    return lambda method: method
