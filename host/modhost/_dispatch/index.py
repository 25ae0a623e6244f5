"""A quick and cautious test of whether any of several hooks may want an event."""

from collections.abc import Iterable
from typing import Any

from modhost_abi.events.matchers import judge
from modhost_abi.wire.records import ChainHook

# Matchers are a tenant's, and this runs unmetered on the embedder's loop. Past these, the answer
# is "maybe", and the worker looks properly.
_MOST_JUDGED = 64
_MOST_FILED = 2048
_STEPS = 50

_Matcher = dict[str, Any]


class MatcherIndex:
    __slots__ = ("_by_field", "_filed", "_others", "always")

    def __init__(self, hooks: Iterable[ChainHook]) -> None:
        self.always = False
        # Most matchers name a tool or a command, so they are filed under it.
        self._by_field: dict[str, dict[str, list[_Matcher]]] = {}
        self._others: list[_Matcher] = []
        self._filed = 0
        for hook in hooks:
            if hook.matcher:
                self._file(hook.matcher)
            else:
                self.always = True
            if self.always:
                break

    def may_match(self, e: dict[str, Any]) -> bool:
        if self.always:
            return True
        for field, matchers in self._by_field.items():
            value = e.get(field)
            if isinstance(value, str):
                if value in matchers and _any_may(matchers[value], e):
                    return True
            elif isinstance(value, list | tuple):
                return True
        return bool(self._others) and _any_may(self._others, e)

    def _file(self, matcher: _Matcher) -> None:
        for field, node in matcher.items():
            choices = node if isinstance(node, list) else [node]
            if field != "plugin" and all(isinstance(choice, str) for choice in choices):
                for choice in choices:
                    self._by_field.setdefault(field, {}).setdefault(choice, []).append(matcher)
                self._filed += len(choices)
                self.always = len(self._by_field) > _MOST_JUDGED or self._filed > _MOST_FILED
                return
        self._others.append(matcher)


def _any_may(matchers: list[_Matcher], e: dict[str, Any]) -> bool:
    if len(matchers) > _MOST_JUDGED:
        return True
    return any(judge(matcher, e, _STEPS) is not False for matcher in matchers)
