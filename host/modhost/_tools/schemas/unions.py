"""Finds the values for which a tool may take another choice of a union than mods are shown."""

from collections.abc import Mapping
from typing import Any

from modhost._tools.schemas.readings import Fit, Reading, best, holds
from modhost._tools.views import View
from modhost_abi.events.fields import same


def may_be_parsed(readings: list[Reading], choices: list[Any]) -> bool:
    """Whether a text fits both as it is and as declared JSON. Tools differ in which they take."""
    is_json = [isinstance(each, Mapping) and "contentSchema" in each for each in choices]
    pairs = zip(readings, is_json, strict=True)
    return len({parses for r, parses in pairs if r.fit > Fit.NONE and (parses or holds(r))}) > 1


def hangs_on_a_format(chosen: Reading, readings: list[Reading], strict: bool) -> bool:
    """Whether a format that could not be checked decides which defaults the tool applies. A strict
    tool does not prefer a plain text to one that has its format."""
    fitting = [each for each in readings if each.fit > Fit.NONE]
    unknown = [each for each in fitting if each.fit == Fit.LOOSE]
    if not unknown or not any(each.has_model for each in fitting):
        return False
    known = [each for each in fitting if each.fit != Fit.LOOSE]
    rivals = [best(known)] if known else []
    if strict or chosen.fit < Fit.EXACT:
        rivals += unknown
    return any(each is not chosen and not same(_shown(each), _shown(chosen)) for each in rivals)


def _shown(reading: Reading) -> Any:
    return View(reading.value, arguments=True).shown
