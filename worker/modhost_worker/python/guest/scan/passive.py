"""Says whether a hook plainly only watches. A wrong "yes" would let a guard fail open, so
whatever is not recognised here is a "no"."""

import ast
from typing import Any

from .flags import SourceFlags
from .plan import hook_parameters
from .reading import are_only_read
from .tree import Scope

_HARMLESS = frozenset({"event", "origin", "is_", "budget", "signal", "trace"})
_BEFORE, _AFTER, _RETURNED = range(3)


class _Active(Exception):
    pass


def is_passive(scope: Scope, flags: SourceFlags) -> bool:
    names = hook_parameters(scope, flags)
    try:
        return names is not None and _Paths(scope, *names).all_pass(flags)
    except _Active:
        return False


class _Paths:
    def __init__(self, scope: Scope, e: str, next: str) -> None:
        self._scope = scope
        self._parents = scope.tree.parents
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

    def all_pass(self, flags: SourceFlags) -> bool:
        body = self._scope.node.body
        if type(body) is list:
            ended = self._block(body, _BEFORE) == (_AFTER if self._yields else _RETURNED)
        else:
            ended = self._passes(body)
        return ended and not self._calls and self._are_untouched(flags)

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

    def _are_untouched(self, flags: SourceFlags) -> bool:
        scope = self._scope
        if any(set(scope.bindings[name]) != places for name, places in self._held.items()):
            return False
        uses = {use for name in self._held for use in scope.uses.get(name, ())}
        return are_only_read(scope, uses - self._handed_back, flags)
