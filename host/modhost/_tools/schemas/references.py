"""Finds the part of a tool's JSON schema that a reference leads to. Nothing is fetched."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import urljoin

from modhost._base.pointers import pointed_at

KEYWORDS = ("$ref", "$dynamicRef", "$recursiveRef")
_ROOT = "https://tool.invalid/schema"  # `urljoin` needs a base with a scheme that it knows.


class References:
    """Tools mix the drafts of JSON Schema and seldom name theirs, so this takes them all."""

    def __init__(self, root: Mapping[str, Any]) -> None:
        self._root = root
        self._named: dict[tuple[str, str], Any] = {}  # By an `$id`, and an anchor or "".
        self._bases: dict[int, str] = {}  # The `$id` that each part lies under, by its `id()`.
        pending: list[tuple[Any, str]] = [(root, _ROOT)]
        while pending:
            part, base = pending.pop()
            if isinstance(part, list):
                pending += ((each, base) for each in part)
            elif isinstance(part, Mapping) and id(part) not in self._bases:
                self._bases[id(part)] = base = self._note(part, base)
                pending += ((each, base) for each in part.values() if type(each) is not str)

    def target(self, part: Mapping[str, Any], keyword: str) -> Any:
        """None if the reference leads nowhere, or if that depends on how `part` was reached."""
        if keyword != "$ref" and len(set(self._bases.values())) > 1:
            return None
        address, fragment = _resolved(self._bases[id(part)], part[keyword])
        if not fragment.startswith("/"):
            return self._named.get((address, fragment))
        found = pointed_at(self._named.get((address, "")), fragment)
        # Generators give each definition an `$id`, and yet point from the root.
        if found is None and part[keyword].startswith("#"):
            return pointed_at(self._root, fragment)
        return found

    def _note(self, part: Mapping[str, Any], base: str) -> str:
        own = part.get("$id")
        base, anchor = _resolved(base, own) if isinstance(own, str) else (base, "")
        for name in ("", anchor, part.get("$anchor"), part.get("$dynamicAnchor")):
            if isinstance(name, str):
                self._named.setdefault((base, name), part)
        return base


def _resolved(base: str, reference: str) -> tuple[str, str]:
    address, _, fragment = reference.partition("#")
    try:
        return urljoin(base, address) if address else base, fragment
    except ValueError:  # It is no URL, but may yet be a part's name.
        return address, fragment
