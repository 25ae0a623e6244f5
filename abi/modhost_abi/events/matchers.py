"""Whether an event fits a hook's matcher. Standard library only: the Python guest runs it too.

In a guest a regular expression is a compiled pattern. On the wire it is `{"$regex": source}`,
which only the guest may run, so outside the sandbox the answer can be "cannot tell": `None`.
"""

import math
import re
from collections.abc import Generator, Iterable, Iterator
from typing import Any

MAX_DEPTH = 8
MAX_NODES = 1000

_CHARACTERS_PER_STEP = 4096
_STEPS_PER_SLICE = 500


def holds(matcher: dict[str, Any], e: object) -> bool:
    """Does `e` fit a matcher whose regular expressions are `re.Pattern`s?"""
    return _Evaluator(math.inf, on_wire=False).matcher(matcher, e) is True


def judge(matcher: dict[str, Any], e: object, steps: int = 1000) -> bool | None:
    """Does `e` fit a wire matcher? `None` if a regular expression decides, or a value that is
    still JSON text, or past `steps`."""
    try:
        return _Evaluator(steps, on_wire=True).matcher(matcher, e)
    except _OutOfSteps:
        return None


def judge_in_slices(matcher: dict[str, Any], e: object) -> Iterator[bool | None]:
    """`judge` with no limit, for a matcher without regular expressions. Gives None wherever it
    may be paused, and the verdict last."""
    yield (yield from _in_slices(_without_any_plugin(matcher), e))


def _in_slices(node: Any, value: Any) -> Generator[None, None, bool]:
    try:
        return _Evaluator(_STEPS_PER_SLICE, on_wire=True).node(node, value) is True
    except _OutOfSteps:
        pass
    pairs: Iterable[tuple[Any, Any]]
    if isinstance(value, list):
        decisive, pairs = True, ((node, item) for item in value)
    elif isinstance(node, list):
        decisive, pairs = True, ((choice, value) for choice in node)
    elif isinstance(node, dict):
        if not node.keys() <= value.keys():
            return False
        decisive, pairs = False, ((part, value[key]) for key, part in node.items())
    else:
        return bool(node == value)
    for pair in pairs:
        yield
        if (yield from _in_slices(*pair)) is decisive:
            return decisive
    return not decisive


def _without_any_plugin(matcher: dict[str, Any]) -> dict[str, Any]:
    if matcher.get("plugin") == "*":
        return {key: node for key, node in matcher.items() if key != "plugin"}
    return matcher


def fault(matcher: object) -> str | None:
    """Why a matcher, live or on the wire, cannot be registered."""
    if not isinstance(matcher, dict):
        return "a matcher must be an object"
    pending: list[tuple[object, int]] = [(matcher, 1)]
    nodes = 1
    while pending:
        node, depth = pending.pop()
        if isinstance(node, dict | list | tuple) and not _is_wire_regex(node):
            nodes += len(node)
            if depth > MAX_DEPTH:
                return f"the matcher is nested deeper than {MAX_DEPTH} levels"
            if nodes > MAX_NODES:
                return f"the matcher has more than {MAX_NODES:,} parts"
            parts = node.values() if isinstance(node, dict) else node
            pending.extend((part, depth + 1) for part in parts)
        elif not (node is None or isinstance(node, str | int | float | dict | re.Pattern)):
            return f"a matcher cannot hold a {type(node).__name__}"
    return None


class _OutOfSteps(Exception):
    pass


class _Evaluator:
    __slots__ = ("_on_wire", "_steps")

    def __init__(self, steps: float, on_wire: bool) -> None:
        self._steps = steps
        self._on_wire = on_wire

    def matcher(self, matcher: dict[str, Any], e: object) -> bool | None:
        return self._every_key(_without_any_plugin(matcher), e if isinstance(e, dict) else {})

    def node(self, node: Any, value: object) -> bool | None:
        self._spend(1)
        if isinstance(node, str) and isinstance(value, str):
            self._spend(len(node) // _CHARACTERS_PER_STEP)
            return node == value
        if isinstance(value, list | tuple):
            return _any(self.node(node, item) for item in value)
        if isinstance(node, list | tuple):
            return _any(self.node(choice, value) for choice in node)
        if self._on_wire and (_is_wire_regex(node) or isinstance(value, bytes)):
            return None
        if isinstance(node, dict):
            return isinstance(value, dict) and self._every_key(node, value)
        if isinstance(node, re.Pattern):
            return node.search(_as_string(value)) is not None
        return isinstance(node, bool) == isinstance(value, bool) and node == value

    def _every_key(self, node: dict[str, Any], value: dict[str, Any]) -> bool | None:
        verdict: bool | None = True
        for key, part in node.items():
            found = key in value and self.node(part, value[key])
            if found is False:
                return False
            verdict = verdict and found
        return verdict

    def _spend(self, steps: int) -> None:
        self._steps -= steps
        if self._steps < 0:
            raise _OutOfSteps


def _any(verdicts: Iterable[bool | None]) -> bool | None:
    unknown = False
    for verdict in verdicts:
        if verdict:
            return True
        unknown = unknown or verdict is None
    return None if unknown else False


def _is_wire_regex(node: object) -> bool:
    return isinstance(node, dict) and "$regex" in node


def _as_string(value: object) -> str:
    """What JavaScript's `String()` gives, so that one expression fits alike in every language."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int | float):
        return _number_as_string(value)
    return "null" if value is None else "[object Object]"


def _number_as_string(number: float) -> str:
    if number < 0:
        return "-" + _number_as_string(-number)
    mantissa, _, exponent = repr(abs(number)).partition("e")
    if not exponent:
        return mantissa.removesuffix(".0")
    power, digits = int(exponent), mantissa.replace(".", "")
    if 0 < power < 21:
        return digits.ljust(power + 1, "0")
    if -7 < power < 0:
        return "0." + "0" * (-power - 1) + digits
    return f"{mantissa}e{power:+d}"
