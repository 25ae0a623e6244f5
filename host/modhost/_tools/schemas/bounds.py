"""The ranges and patterns of a JSON schema, by which a tool may choose between two types."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from operator import ge, gt, le, lt
from typing import Any

from modhost._base.pacing import long_step, paced, pause

_QUICK_SECONDS = 0.001
_MATCH_SECONDS = 0.1
_SECONDS_PER_CHARACTER = 1e-7

_Bounds = dict[str, Callable[[Any, Any], bool]]


def is_within(value: Any, schema: Mapping[str, Any]) -> bool:
    bounds = _BY_TYPE.get(type(value), {})
    return all(_holds(bounds[name], value, schema[name]) for name in bounds.keys() & schema.keys())


def matches(text: str, pattern: str) -> bool:
    """Raises `TimeoutError`, since a model can choose a text on which a pattern backtracks."""
    if (search := _compiled(pattern)) is None:  # It is in another dialect, so it may well match.
        return True
    pause()
    with suppress(TimeoutError):
        return search(text, timeout=_QUICK_SECONDS, concurrent=False) is not None
    with long_step():
        seconds = _MATCH_SECONDS + len(text) * _SECONDS_PER_CHARACTER
        return search(text, timeout=seconds, concurrent=True) is not None


@lru_cache(1024)
def _compiled(pattern: str) -> Callable[..., object] | None:
    with long_step():
        import regex  # Few schemas need it, and it is slow to import.

        try:
            return regex.compile(pattern).search
        except regex.error:
            return None


def _holds(test: Callable[[Any, Any], bool], value: Any, bound: Any) -> bool:
    try:
        return test(value, bound)
    except (TypeError, ArithmeticError, AttributeError):  # A malformed keyword bounds nothing.
        return True


def _sizes(unit: str) -> _Bounds:
    return {
        f"min{unit}": lambda value, least: len(value) >= least,
        f"max{unit}": lambda value, most: len(value) <= most,
    }


def _has_companions(value: dict[str, Any], needs: Mapping[str, Any]) -> bool:
    lists = (names for key, names in needs.items() if key in value and isinstance(names, list))
    return all(name in value for names in lists for name in names)


_NUMBER: _Bounds = {
    "minimum": ge,
    "maximum": le,
    # In the oldest drafts these two are booleans.
    "exclusiveMinimum": lambda value, bound: type(bound) is bool or gt(value, bound),
    "exclusiveMaximum": lambda value, bound: type(bound) is bool or lt(value, bound),
    "multipleOf": lambda value, step: abs(value / step - round(value / step, 0)) < 1e-9,
}
_ARRAY = _sizes("Items") | {
    "uniqueItems": lambda value, unique: (
        not unique or len(set(map(repr, paced(value)))) == len(value)
    )
}
_BY_TYPE: dict[type, _Bounds] = {
    int: _NUMBER,
    float: _NUMBER,
    str: _sizes("Length") | {"pattern": matches},
    list: _ARRAY,
    tuple: _ARRAY,
    dict: _sizes("Properties")
    | dict.fromkeys(("dependentRequired", "dependencies"), _has_companions),
}
