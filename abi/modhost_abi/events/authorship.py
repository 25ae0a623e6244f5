"""The checks on an answer that depend on who gives it. Each raises `InvalidShape`."""

from collections.abc import Callable
from typing import Any

import orjson

from modhost_abi.events.drawings import check_tree, controls
from modhost_abi.events.fields import same
from modhost_abi.values import InvalidShape

_Fields = dict[str, Any]


def check_authorship(
    event: str, author: str, tier: str, e: _Fields, result: Any, below: object
) -> None:
    """`result` has the right shape. `below` is what the hook's last `next` gave, or None."""
    if tier not in ("builtin", "core") and not same(result, below):
        AUTHORED[event](author, tier, e, result, below if isinstance(below, dict) else None)


def _row_is_relayed(
    author: str, tier: str, e: _Fields, result: _Fields, below: _Fields | None
) -> None:
    # Any other answer would leave the transcript without the row, or misreport what it holds.
    if below is not None or "deny" not in result or e.get("door") != "note":
        raise InvalidShape("something other than what next gave; only a mod's note can be denied")


def _controls_are_their_owners(
    author: str, tier: str, e: _Fields, result: _Fields, below: _Fields | None
) -> None:
    """A relabelled button would have a person press what they did not mean to."""
    if below is not None:
        check_tree(below)  # It may be core's, which nothing has checked yet.
    drawn = {_handler(node): node for node in controls(below or {})}
    for node in controls(result):
        if node["press"]["plugin"] != author:
            original = drawn.get(_handler(node))
            if original is None or (tier == "user" and not _looks_the_same(node, original)):
                owner = node["press"]["plugin"]
                raise InvalidShape(
                    f"a {node['type']} of {owner!r:.64} that is not as that mod drew it"
                )


def _handler(node: _Fields) -> tuple[str, float]:
    return node["press"]["plugin"], node["press"]["handle"]


def _looks_the_same(node: _Fields, original: _Fields) -> bool:
    if orjson.dumps(node) == orjson.dumps(original):
        return True
    return all(same(node.get(part), original.get(part)) for part in ("type", "props", "children"))


AUTHORED: dict[str, Callable[[str, str, _Fields, _Fields, _Fields | None], None]] = {
    "session.append": _row_is_relayed,
    "ui.render": _controls_are_their_owners,
}
