"""The event that using an element of a drawing raises."""

from collections.abc import Mapping
from typing import Any

from modhost._base.errors import InvalidValue
from modhost_abi.events.drawings import Node, walk

_EVENTS = {"Button": "ui.press", "Input": "ui.input", "Select": "ui.select"}


def action_on(
    tree: Node, site: Mapping[str, Any], key: str, value: str | None = None
) -> tuple[str, dict[str, Any]]:
    """`site` is the `ui.render` event that gave `tree`. An Input or a Select takes a `value`."""
    usable = {
        str((node.get("props") or {}).get("key")): node
        for node in walk(tree)
        if node["type"] in _EVENTS and node.get("press")
    }
    if (node := usable.get(key)) is None:
        raise InvalidValue(f"the drawing has no key {key!r}; it has {list(usable)!r:.300}")
    if (value is None) != (node["type"] == "Button"):
        wanted = "a" if value is None else "no"
        raise InvalidValue(f"the {node['type']} {key!r} takes {wanted} value")
    e = {field: site[field] for field in ("surface", "component", "requestId")}
    e |= {"plugin": node["press"]["plugin"], "element": key}
    return _EVENTS[node["type"]], e if value is None else e | {"value": value}
