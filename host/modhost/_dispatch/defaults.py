"""The fields that the host fills in where whoever raises an event leaves them out."""

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from modhost._base.errors import InvalidValue

if TYPE_CHECKING:
    from modhost._mods.household import Household

# Each value is made afresh, since it may reach a core that changes it.
_Defaults = dict[str, Callable[["Household"], Any]]

_TOOL_USE: _Defaults = {
    "tool_use_id": lambda household: (
        f"toolu_{household.supervisor.id_prefix}{next(household.supervisor.ids)}"
    )
}
_ORIGIN: _Defaults = {"origin": lambda _: {"kind": "sdk"}}
_ELEMENT: _Defaults = {"surface": lambda _: "terminal", "requestId": lambda _: "main"}

_DEFAULTS: dict[str, _Defaults] = {
    "tool.call": _TOOL_USE,
    "tool.run": _TOOL_USE,
    "prompt.submit": {**_ORIGIN, "wait": lambda _: False},
    "command.run": {
        **_ORIGIN,
        "args": lambda _: "",
        "presentation": lambda _: {"isFullscreen": False, "columns": 80},
    },
    "session.start": {
        "cwd": lambda household: household.cwd,
        "surface": lambda _: None,
        "isInteractive": lambda household: household.ask is not None,
    },
    "session.end": {
        "reason": lambda _: "other",
        "sessionId": lambda household: household.id,
        "resume": lambda household: {"id": household.id},
    },
    "session.append": {**_ORIGIN, "uuid": lambda _: os.urandom(16).hex()},
    "ui.render": {**_ELEMENT, "props": lambda _: {}},
    "ui.press": _ELEMENT,
    "ui.input": {**_ELEMENT, "kind": lambda _: "submit"},
    "ui.select": _ELEMENT,
}


def completed(household: "Household", name: str, e: Mapping[str, Any]) -> dict[str, Any]:
    if type(e) is not dict and not isinstance(e, Mapping):
        raise InvalidValue(f"a {name} event must be a dict, not {type(e).__name__}")
    whole = {**e}
    if defaults := _DEFAULTS.get(name):
        for field in defaults:
            if field not in whole:
                whole[field] = defaults[field](household)
    return whole
