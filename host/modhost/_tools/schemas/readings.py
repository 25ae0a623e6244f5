"""How well a value fits a part of a schema, and what the part makes of it."""

from collections.abc import Collection
from enum import IntEnum
from typing import Any, NamedTuple


class Fit(IntEnum):
    NEVER = -1  # The schema rules it out, as `false` does.
    NONE = 0
    LOOSE = 1
    COERCED = 2
    EXACT = 3


class Fault(NamedTuple):
    text: str
    path: tuple[str, ...] = ()


class Reading(NamedTuple):
    value: Any
    fit: Fit = Fit.EXACT
    fields: int = 0  # How many of an object's keys the schema names.
    fault: Fault | None = None
    changed: bool = False  # Whether any part of the value was given another type.
    covered: Collection[Any] = ()  # The keys or places that some part of the schema is about.
    has_model: bool = False  # Whether any part of it is an object with named keys.


def holds(test: Reading) -> bool:
    return test.fault is None and test.fit > Fit.NONE and not test.changed


def misfit(value: Any, text: str) -> Reading:
    # Models write null for "not given", and no tool reads it as something else.
    return Reading(value, Fit.NONE, fault=None if value is None else Fault(text))


def both(first: Reading, second: Reading) -> Reading:
    return Reading(
        second.value,
        min(first.fit, second.fit),
        first.fields + second.fields,
        first.fault or second.fault,
        first.changed or second.changed,
        [*first.covered, *second.covered] if first.covered else second.covered,
        first.has_model or second.has_model,
    )


def best(readings: list[Reading]) -> Reading:
    """As pydantic picks from a union: an exact plain type, then the most fields, then the closest
    fit, then the first. A fault does not rule a choice out, since the tool may still make it."""

    def rank(r: Reading) -> tuple[int, ...]:
        is_plain = r.fit == Fit.EXACT and not r.has_model
        return min(r.fit, Fit.LOOSE), is_plain, r.fields, r.fit, r.fault is None

    return max(readings, key=rank)
