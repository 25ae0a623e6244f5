"""The fields that the host fills in where whoever raises an event leaves them out."""

import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from modhost._base.errors import InvalidValue
from modhost_abi.values import Value


class SessionFacts(NamedTuple):
    tenant: str
    id: str
    cwd: str  # As every mod may know it.
    interactive: bool  # There is a person to ask.
    tool_use_ids: Iterator[str]
    context: Value  # Whose conversation it is, in the embedder's own terms.
    surface: str | None  # What the embedder draws on.


# Each value is made afresh, since it may reach a core that changes it.
_Defaults = dict[str, Callable[[SessionFacts], Any]]

_TOOL_USE: _Defaults = {"tool_use_id": lambda facts: next(facts.tool_use_ids)}
_ORIGIN: _Defaults = {"origin": lambda _: {"kind": "sdk"}}
_ELEMENT: _Defaults = {
    "surface": lambda facts: facts.surface or "terminal",
    "requestId": lambda _: "main",
}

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
        "cwd": lambda facts: facts.cwd,
        "surface": lambda facts: facts.surface,
        "isInteractive": lambda facts: facts.interactive,
    },
    "session.end": {
        "reason": lambda _: "other",
        "sessionId": lambda facts: facts.id,
        "resume": lambda facts: {"id": facts.id},
    },
    "session.append": {**_ORIGIN, "uuid": lambda _: os.urandom(16).hex()},
    "ui.render": {**_ELEMENT, "props": lambda _: {}},
    "ui.press": _ELEMENT,
    "ui.input": {**_ELEMENT, "kind": lambda _: "submit"},
    "ui.select": _ELEMENT,
}


def completed(facts: SessionFacts, name: str, e: Mapping[str, Any]) -> dict[str, Any]:
    if type(e) is not dict and not isinstance(e, Mapping):
        raise InvalidValue(f"a {name} event must be a dict, not {type(e).__name__}")
    whole = {**e}
    if name in _DEFAULTS:
        for field in _DEFAULTS[name]:
            if field not in whole:
                whole[field] = _DEFAULTS[name][field](facts)
    return whole


def classic_envelope(facts: SessionFacts, name: str, fields: dict[str, Any]) -> dict[str, Any]:
    """`fields`, with those that every `classic.*` event has."""
    common = {"session_id": facts.id, "transcript_path": "", "cwd": facts.cwd}
    return common | fields | {"hook_event_name": name.removeprefix("classic.")}
