"""The fields that the host fills in where whoever raises an event leaves them out."""

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from modhost._errors import InvalidValue

if TYPE_CHECKING:
    from modhost._mods.household import Household

_Defaults = Callable[["Household"], dict[str, Any]]
_ORIGIN = {"origin": {"kind": "sdk"}}


def _tool_use(household: "Household") -> dict[str, Any]:
    supervisor = household.supervisor
    return {"tool_use_id": f"toolu_{supervisor.id_prefix}{next(supervisor.ids)}"}


def _element(household: "Household") -> dict[str, Any]:
    return {"surface": "terminal", "requestId": "main"}


_DEFAULTS: dict[str, _Defaults] = {
    "tool.call": _tool_use,
    "tool.run": _tool_use,
    "prompt.submit": lambda _: {**_ORIGIN, "wait": False},
    "command.run": lambda _: {
        **_ORIGIN,
        "args": "",
        "presentation": {"isFullscreen": False, "columns": 80},
    },
    "session.start": lambda household: {
        "cwd": household.cwd,
        "surface": None,
        "isInteractive": household.ask is not None,
    },
    "session.end": lambda household: {
        "reason": "other",
        "sessionId": household.id,
        "resume": {"id": household.id},
    },
    "session.append": lambda _: {**_ORIGIN, "uuid": os.urandom(16).hex()},
    "ui.render": lambda household: _element(household) | {"props": {}},
    "ui.press": _element,
    "ui.input": lambda household: _element(household) | {"kind": "submit"},
    "ui.select": _element,
}


def completed(household: "Household", name: str, e: Mapping[str, Any]) -> dict[str, Any]:
    if type(e) is not dict and not isinstance(e, Mapping):
        raise InvalidValue(f"a {name} event must be a dict, not {type(e).__name__}")
    defaults = _DEFAULTS.get(name)
    # The given fields win, and keep their place at the front.
    return {**e} if defaults is None else {**e, **defaults(household), **e}
