"""Checks the arguments that name things: a `Literal`, or a list of events."""

from collections.abc import Iterable
from typing import get_args


def check_choice(name: str, value: object, choices: object) -> None:
    if value not in get_args(choices):
        raise ValueError(f"{name} must be one of {', '.join(get_args(choices))}, not {value!r}")


def event_names(events: Iterable[str]) -> frozenset[str]:
    if isinstance(events, str):
        raise TypeError(f'give a list of events, as in ["{events}"]')
    return frozenset(events)
