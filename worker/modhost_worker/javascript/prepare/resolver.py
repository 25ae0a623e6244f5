"""What an expression stands for, as far as the source shows.

Each question has a small allowance of steps, so that no source can make the scan slow. An answer
is a list of possibilities, in which None stands for anything that could not be followed.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from modhost_worker.javascript.prepare import literals
from modhost_worker.javascript.prepare.exports import EVERYTHING, Export, Exports
from modhost_worker.javascript.prepare.modules import LIBRARY, Module
from modhost_worker.javascript.prepare.scopes import Binding, Scopes
from modhost_worker.javascript.prepare.syntax import ACCESSES, AWAITED, FUNCTIONS, LOGICAL, Node

Value = Node | Export | None

_STEPS = 500
_DEPTH = 40
_DATA_DEPTH = 16
_KEYWORDS = {"true": True, "false": False, "null": None}


class _Unreadable(Exception):
    pass


class Resolver:
    def __init__(self, modules: dict[str, Module]) -> None:
        self.modules = modules
        self.exports = Exports(modules)
        # Each is a function and a call of it. A new one may add to an earlier answer.
        self.known_calls: set[tuple[Node, Node]] = set()
        self._given: dict[Binding, list[Node]] = defaultdict(list)
        self._entries: dict[Node, dict[str | None, list[Node]]] = {}
        self._steps = 0
        self._cautious = False

    def scopes(self, node: Node) -> Scopes:
        return self.modules[node.file.path].scopes

    def possible(self, expression: Node | Export) -> list[Value]:
        self._steps, self._cautious = _STEPS, False
        return list(dict.fromkeys(self._values(expression, 0)))

    def certain(self, expression: Node) -> Value:
        self._steps = _STEPS
        return self._only(expression)

    def strings(self, expression: Node, key: str) -> list[str]:
        """The strings that this member of an object may be."""
        values = list(self._members(self.possible(expression), key, 0))
        found = (literals.string(value) for value in values if isinstance(value, Node))
        return [text for text in found if text is not None]

    def keys(self, expression: Node, key: str) -> list[str]:
        """The keys that are written out in the objects that this member of an object may be."""
        values = list(self._members(self.possible(expression), key, 0))
        objects = (each for each in values if isinstance(each, Node) and each.kind == "object")
        found = (literals.key(member) for each in objects for member in each.children)
        return [name for name in found if name is not None]

    def data(self, expression: Node) -> Any:
        """The expression as plain data, or None unless all of it is certain."""
        self._steps = _STEPS
        try:
            return self._data(expression, 0)
        except _Unreadable:
            return None

    def bind(self, function: Node, call: Node) -> None:
        """Remember a call's arguments as possible values of the function's parameters."""
        if (function, call) in self.known_calls:
            return
        self.known_calls.add((function, call))
        for pattern, argument in zip(function.parameters, call.arguments, strict=False):
            if argument.kind == "spread_element":
                return
            if binding := bound(pattern):
                self._given[binding].append(argument)

    def _only(self, expression: Node) -> Value:
        self._cautious = True
        values = set(self._values(expression, 0))
        return values.pop() if len(values) == 1 else None

    def _each(self, expressions: Iterable[Value], depth: int) -> Iterator[Value]:
        for expression in expressions:
            yield from self._values(expression, depth + 1)
            if self._steps < 0:
                yield None
                return

    def _values(self, node: Value, depth: int) -> Iterator[Value]:
        self._steps -= 1
        if isinstance(node, Export) and isinstance(node := self.exports.find(node), Export):
            yield node
        elif node is None or self._steps < 0 or depth > _DEPTH:
            yield None
        elif (node := node.inward(AWAITED)).binding:
            yield from self._of_binding(node.binding, depth)
        elif node.kind in ACCESSES:
            holders = self._each(node.children[:1], depth)
            yield from self._members(holders, literals.key(node), depth)
        elif node.kind == "call_expression":
            yield from self._of_call(node, depth)
        elif node.kind == "ternary_expression":
            yield from self._each(node.children[1:], depth)
        elif node.kind == "binary_expression" and node.operator in LOGICAL:
            yield from self._each(node.children[::2], depth)
        else:
            yield node

    def _of_binding(self, binding: Binding, depth: int) -> Iterator[Value]:
        name, holder = binding.declaration, binding.declaration.parent
        if binding.reassigned or (self._cautious and (binding.edited or binding.is_parameter)):
            yield None
        if export := self.exports.imported_as(binding):
            yield from self._each([export], depth)
        elif binding.is_parameter:
            yield from self._each(self._given[binding] or [None], depth)
        elif holder.kind in FUNCTIONS:
            yield holder
        elif holder.kind == "variable_declarator":
            yield from self._each([holder.get("value")], depth)
        else:
            entry = holder if holder.kind == "pair_pattern" else name
            whole = entry.parent.parent.get("value") if entry.parent.field == "name" else None
            yield from self._members(self._each([whole], depth), literals.key(entry), depth)

    def _of_call(self, call: Node, depth: int) -> Iterator[Value]:
        callee = call.children[0]
        if callee.file.code.startswith(b"Object.freeze(", callee.start, callee.end + 1):
            yield from self._each(call.arguments[:1], depth)
            return
        for function in self._each([callee], depth):
            if isinstance(function, Export) and function.path == LIBRARY:
                yield call
            elif isinstance(function, Node) and function.kind in FUNCTIONS:
                self.bind(function, call)
                yield from self._each(self.scopes(function).results(function) or [None], depth)
            else:
                yield None

    def _members(self, holders: Iterable[Value], key: str | None, depth: int) -> Iterator[Value]:
        for holder in holders:
            if key and isinstance(holder, Export) and holder.name == EVERYTHING:
                yield from self._each([Export(holder.path, key)], depth)
            elif key and isinstance(holder, Node) and holder.kind == "object":
                yield from self._of_entry(holder, key, depth + 1)
            else:
                yield None

    def _of_entry(self, holder: Node, key: str, depth: int) -> Iterator[Value]:
        if holder not in self._entries:
            self._entries[holder] = defaultdict(list)
            for entry in holder.children:
                self._entries[holder][literals.key(entry)].append(entry)
        named = self._entries[holder][key][-1:]
        yield from self._each([entry.get("value") or entry for entry in named], depth)
        for unnamed in reversed(self._entries[holder][None]):
            if self._steps < 0 or (named and unnamed.start < named[0].start):
                break
            spread = unnamed.children[0] if unnamed.kind == "spread_element" else None
            yield from self._members(self._each([spread], depth), key, depth)
        if not named and not self._entries[holder][None]:
            yield None

    def _data(self, expression: Node, depth: int) -> Any:
        if not isinstance(node := self._only(expression), Node) or depth > _DATA_DEPTH:
            raise _Unreadable
        if node.kind in _KEYWORDS:
            return _KEYWORDS[node.kind]
        if node.kind == "array":
            return [self._data(item, depth + 1) for item in node.children]
        if node.kind == "object":
            return {
                _known(literals.key(entry)): self._data(entry.get("value") or entry, depth + 1)
                for entry in node.children
            }
        if node.kind == "regex":
            return {"$regex": node.text_of("pattern"), "flags": node.text_of("flags")}
        if node.kind == "unary_expression" and node.operator == "-":
            return -_known(literals.number(node.children[-1]))
        return _known(literals.number(node) if node.kind == "number" else literals.string(node))


def _known(value: Any) -> Any:
    if value is None:
        raise _Unreadable
    return value


def bound(pattern: Node | None) -> Binding | None:
    """The binding of a plain name, with a default or without."""
    if pattern and pattern.kind in ("assignment_pattern", "object_assignment_pattern"):
        pattern = pattern.children[0]
    return pattern.binding if pattern else None


def functions(values: list[Value]) -> list[Node]:
    return [value for value in values if isinstance(value, Node) and value.kind in FUNCTIONS]
