"""Says whether a hook plainly only watches. A wrong "yes" would let a guard fail open, so
whatever is not recognised here is a "no"."""

import ast
from typing import Any

from .plan import hook_parameters
from .tree import Scope, last_name

_HARMLESS = frozenset({"event", "origin", "is_", "budget", "signal", "trace"})
_READERS = frozenset({"len", "str", "int", "float", "bool", "repr", "isinstance", "print", "type"})
# Methods that change nothing. What they give may be part of the value, so it is followed too.
_GETTERS = frozenset({"get", "items", "values", "copy"})
_TEXT_METHODS = frozenset(
    {"keys", "count", "startswith", "endswith", "lower", "upper", "strip", "split", "splitlines"}
)
_CARRIERS = (ast.BoolOp, ast.IfExp, ast.Dict, ast.List, ast.Tuple, ast.keyword, ast.BinOp)
_BEFORE, _AFTER, _RETURNED = range(3)


class _Active(Exception):
    pass


def is_passive(scope: Scope) -> bool:
    names = hook_parameters(scope)
    try:
        return names is not None and _Paths(scope, *names).all_pass()
    except _Active:
        return False


class _Paths:
    def __init__(self, scope: Scope, e: str, next: str) -> None:
        self._scope = scope
        self._parents = scope.tree.parents
        self._api = scope.parameters[0]
        self._calls: set[ast.AST] = set()  # Each `next(e)` that no path has accounted for yet.
        self._held: dict[str, set[ast.AST]] = {}  # Variables with a result, and where it is set.
        self._handed_back: set[ast.AST] = set()
        self._yields = sum(isinstance(node, ast.Yield | ast.YieldFrom) for node in scope.flow)
        for use in scope.uses.get(next, ()):
            parent = self._parents[use]
            if type(parent) is ast.Attribute and parent.attr in _HARMLESS:
                continue
            if type(parent) is not ast.Call or parent.func is not use or parent.keywords:
                raise _Active
            if [type(arg) is ast.Name and arg.id for arg in parent.args] != [e]:
                raise _Active
            self._calls.add(parent)
        # The statements that matter to the outcome, and all that enclose them.
        self._decisive: set[ast.AST] = set()
        for node in *self._calls, *scope.flow:
            if isinstance(node, ast.Raise | ast.Assert):
                raise _Active
            if node in self._calls or isinstance(node, ast.Return | ast.Yield):
                while node is not scope.node and node not in self._decisive:
                    self._decisive.add(node)
                    node = self._parents[node]

    def all_pass(self) -> bool:
        body = self._scope.node.body
        if type(body) is list:
            ended = self._block(body, _BEFORE) == (_AFTER if self._yields else _RETURNED)
        else:
            ended = self._passes(body)
        return ended and not self._calls and all(map(self._untouched, self._held))

    def _block(self, statements: list[ast.stmt], state: int) -> int:
        for statement in statements:
            if statement in self._decisive:
                state = self._statement(statement, state)
        return state

    def _statement(self, node: Any, state: int) -> int:
        match node:
            case ast.If():
                states = {self._block(node.body, state), self._block(node.orelse, state)}
                if states != {_BEFORE, _AFTER}:
                    return min(states)
            case ast.Try(handlers=[]) if self._decisive.isdisjoint(node.finalbody):
                return self._block(node.body, state)
            case ast.Return(value=ast.Name() as name) if state == _AFTER and name.id in self._held:
                self._handed_back.add(name)
                return _RETURNED
            case ast.Return() if state == _BEFORE and self._passes(node.value):
                return _RETURNED
            case (
                ast.Assign(targets=[ast.Name() as name], value=ast.Await(value=call))
                | ast.AnnAssign(target=ast.Name() as name, value=ast.Await(value=call))
            ) if state == _BEFORE:
                return self._hold(name, call)
            case ast.AsyncFor(target=ast.Name() as name) if state == _BEFORE:
                if self._relays_chunks(node, name.id):
                    return self._hold(name, node.iter)
        raise _Active

    def _hold(self, name: ast.Name, call: ast.AST) -> int:
        if call not in self._calls or self._scope.tree.owner(name) is not self._scope:
            raise _Active
        self._calls.remove(call)
        self._held.setdefault(name.id, set()).add(name)
        return _AFTER

    def _passes(self, node: Any) -> bool:
        if type(node) is ast.IfExp:
            return self._passes(node.body) and self._passes(node.orelse)
        call = node.value if type(node) is ast.Await else node
        found = call in self._calls
        self._calls.discard(call)
        return found

    def _relays_chunks(self, loop: ast.AsyncFor, chunk: str) -> bool:
        if any(isinstance(node, ast.Break | ast.Continue) for node in self._scope.flow):
            return False
        match [node for node in loop.body + loop.orelse if node in self._decisive]:
            case [ast.Expr(value=ast.Yield(value=ast.Name() as name)) as only] if only in loop.body:
                self._handed_back.add(name)
                return name.id == chunk
        return False

    def _untouched(self, name: str) -> bool:
        if set(self._scope.bindings[name]) != self._held[name]:
            return False
        uses = self._scope.uses.get(name, ())
        return all(use in self._handed_back or self._is_only_read(use) for use in uses)

    def _is_only_read(self, node: Any) -> bool:
        """Follow a value outwards until something consumes it without keeping any part."""
        while True:
            parent = self._parents[node]
            if getattr(parent, "test", None) is node:
                return True
            if isinstance(parent, ast.Compare | ast.FormattedValue | ast.UnaryOp):
                return True
            if type(parent) is ast.Call:
                return parent.func is not node and self._only_reads(parent.func)
            if type(parent) is ast.Attribute:
                call = self._parents[parent]
                if type(call) is not ast.Call or call.func is not parent:
                    return False
                if parent.attr not in _GETTERS:
                    return parent.attr in _TEXT_METHODS
                parent = call
            elif type(parent) is ast.Subscript:
                if parent.slice is node:
                    return True
                if type(parent.ctx) is not ast.Load:
                    return False
            elif not isinstance(parent, _CARRIERS):
                return False
            node = parent

    def _only_reads(self, function: ast.expr) -> bool:
        match function:
            case ast.Name(id=name):
                return name in _READERS and self._scope.tree.owner(function) is None
            case ast.Attribute(value=ast.Attribute(value=ast.Name() as api)):
                return api.id == self._api  # The arguments of a call leave as a copy.
            case ast.Attribute(value=ast.Name(id="json")):
                return last_name(function) == "dumps"
        return False
