"""Finds the hooks that may want an event, in a time that does not grow with their number.

Matchers are a tenant's, and this runs on a shared thread. So the strings that matchers name are
filed in tables, a few of the remaining tests are judged, and past that the answer is "maybe",
which leaves the matter to the mod's own metered time.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from modhost_abi.events.matchers import judge

_MOST_FIELDS = 16
_MOST_JUDGED = 8  # Matchers, in one search.
_STEPS = 100  # For each of those.
_MOST_MERGED = 512  # Strings that a `Prefilter` copies.
_MAY_FIT = list, tuple, bytes  # Any item of a list may, and a value that is still JSON text.

_Matcher = dict[str, Any]


class _Field:
    """A set of hooks is an integer, with one bit for each."""

    __slots__ = ("by_value", "tested")

    def __init__(self) -> None:
        self.tested = 0  # The hooks that want this field to be one of a few strings.
        self.by_value: dict[str, int] = {}


class MatcherIndex:
    """The matchers of all of one mod's hooks."""

    __slots__ = ("_fields", "_matchers", "_rest", "bare")

    def __init__(self) -> None:
        self.bare = 0  # The hooks that have no matcher.
        self._fields: dict[str, _Field] = {}
        self._matchers: list[_Matcher] = []
        self._rest: list[_Matcher] = []  # Of each matcher, the tests that are not filed.

    def add(self, matcher: _Matcher | None) -> None:
        bit, rest = 1 << len(self._rest), {}
        for name, node in (matcher or {}).items():
            choices = node if isinstance(node, list) else [node]
            if (
                (name != "plugin" or node != "*")
                and set(map(type, choices)) == {str}
                and (name in self._fields or len(self._fields) < _MOST_FIELDS)
            ):
                self._file(self._fields.setdefault(name, _Field()), choices, bit)
            else:
                rest[name] = node
        self._matchers.append(matcher or {})
        self._rest.append(rest)
        self.bare |= 0 if matcher else bit

    def find(self, hooks: int, e: dict[str, Any], most: int) -> tuple[int, bool]:
        """The first of `hooks` that may want `e`, or -1; and whether it surely does."""
        tests = self._rest
        for name, field in self._fields.items():
            value = e.get(name)
            if isinstance(value, str):
                hooks &= ~field.tested | field.by_value.get(value, 0)
            elif isinstance(value, _MAY_FIT):
                tests = self._matchers
            else:
                hooks &= ~field.tested
        while hooks:
            slot = (hooks & -hooks).bit_length() - 1
            if not tests[slot]:
                return slot, True
            if not most or (verdict := judge(tests[slot], e, _STEPS)) is None:
                return slot, False
            if verdict:
                return slot, True
            hooks, most = hooks & (hooks - 1), most - 1
        return -1, True

    def gate(self, hooks: int) -> tuple[str, dict[str, int]] | None:
        """A field that all of `hooks` test, and strings that it must be among."""
        for name, field in self._fields.items():
            if not hooks & ~field.tested:
                return name, field.by_value
        return None

    @staticmethod
    def _file(field: _Field, choices: list[str], bit: int) -> None:
        by_value, added = field.by_value, dict.fromkeys(choices, bit)
        for choice in added.keys() & by_value.keys():
            added[choice] |= by_value[choice]
        by_value.update(added)
        field.tested |= bit


class Selection(NamedTuple):
    """Those of a mod's hooks that hear one event, and the conditions that the host adds."""

    matchers: MatcherIndex
    hooks: int
    without_op: int = 0  # These hear it only if it has no `op`.
    own: int = 0  # These hear it only if its `plugin` is `mod`.
    mod: str = ""

    @property
    def unconditional(self) -> int:
        return self.hooks & self.matchers.bare & ~(self.without_op | self.own)

    def find(self, start: int, e: dict[str, Any], most: int = _MOST_JUDGED) -> tuple[int, bool]:
        """The first hook from `start` that may want `e`, or -1; and whether it surely does."""
        hooks = self.hooks >> start << start
        if self.without_op and "op" in e:
            hooks &= ~self.without_op
        if self.own and e.get("plugin") != self.mod:
            hooks &= ~self.own
        return self.matchers.find(hooks, e, most)


class Prefilter:
    """A quick and cautious test of whether any hook of several mods may want an event."""

    __slots__ = ("_gated", "_others", "always")

    def __init__(self, selections: Iterable[Selection], always: bool = False) -> None:
        self.always = always
        # Most matchers name a tool or a command, so their mods are filed under it.
        gated: dict[str, dict[str, list[Selection]]] = {}
        self._others: list[Selection] = []
        room = _MOST_MERGED
        for selection in selections:
            if selection.unconditional or len(self._others) > 4 * _MOST_JUDGED:
                self.always = True
                break
            if (gate := selection.matchers.gate(selection.hooks)) is None or len(gate[1]) > room:
                self._others.append(selection)
                continue
            room -= len(gate[1])
            by_value = gated.setdefault(gate[0], {})
            for value in gate[1]:
                by_value.setdefault(value, []).append(selection)
        self._gated = tuple(gated.items())

    def may_match(self, e: dict[str, Any]) -> bool:
        if self.always:
            return True
        for name, by_value in self._gated:
            value = e.get(name)
            if isinstance(value, str):
                if value in by_value and _any_may(by_value[value], e):
                    return True
            elif isinstance(value, _MAY_FIT):
                return True
        return bool(self._others) and _any_may(self._others, e)


def _any_may(selections: list[Selection], e: dict[str, Any]) -> bool:
    most = 4 * _MOST_JUDGED // len(selections)
    return not most or any(each.find(0, e, most)[0] >= 0 for each in selections)
