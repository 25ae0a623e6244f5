"""How well a value fits a part of a schema, and what the part makes of it."""

from collections.abc import Collection
from enum import IntEnum
from typing import Any, NamedTuple


class Misfit(Exception):
    """An argument that the tool might read differently than a guard. The text is for the model."""


class Fit(IntEnum):
    NEVER = -1  # The schema rules it out, as `false` does.
    NONE = 0
    FORCED = 1  # By a conversion that few tools make, such as of a number to a text.
    LOOSE = 2  # It is a text of some format, which has not been checked.
    COERCED = 3
    TAKEN = 4  # As it is, but as a model, as any value, or as a number though it is an integer.
    EXACT = 5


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
    """As pydantic picks from a union: of two models the one with more fields, otherwise the closer
    fit, then the first. A fault does not rule a choice out, since the tool may still make it."""

    def rank(r: Reading, by_fields: bool) -> tuple[int, ...]:
        return min(r.fit, Fit.LOOSE), r.fields * by_fields, r.fit, r.fit > Fit.NONE or not r.fault

    chosen = readings[0]
    for each in readings[1:]:
        by_fields = (chosen.has_model and each.has_model) or each.fit <= Fit.NONE
        if rank(each, by_fields) > rank(chosen, by_fields):
            chosen = each
    return chosen
