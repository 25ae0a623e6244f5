"""Finds the work that the pump can leave out for one hook without any code being able to tell."""

import ast
from typing import Any

from modhost_abi.pymod.port import Plan

from .tree import Scope, string

# What may be read of `next` in a hook whose run ends early, at a tail call.
_INERT = frozenset({"event", "origin", "is_", "budget", "called", "error", "to"})
_REFLECTION = ("locals", "vars", "eval", "exec", "_getframe", "currentframe")
_GUARDED = (ast.Try, ast.TryStar, ast.With, ast.AsyncWith)
_WAITS = (ast.Await, ast.AsyncFor, ast.AsyncWith, ast.comprehension)


def hook_parameters(scope: Scope) -> tuple[str, str] | None:
    """Give the names of `e` and `next`, if the hook takes them plainly and never rebinds them."""
    names = scope.parameters
    if len(names) < 3 or any(len(scope.bindings[name]) > 1 for name in names[1:3]):
        return None
    return names[1], names[2]


def plan_hook(scope: Scope) -> Plan:
    names = hook_parameters(scope)
    if not names or any(name in scope.tree.calls for name in _REFLECTION):
        return Plan()
    e, next = names
    fields = _fields(scope, e, next)
    if any(isinstance(node, ast.Yield | ast.YieldFrom) for node in scope.flow):
        return Plan(fields)
    parents = scope.tree.parents
    tails: set[ast.AST] = set()
    tail_lines, other_lines = set(), set()
    for use in scope.uses.get(next, ()):
        parent = parents[use]
        called = type(parent) is ast.Call and parent.func is use
        inert = type(parent) is ast.Attribute and parent.attr in _INERT
        if scope.tree.homes[use] is not scope or not (called or inert):
            return Plan(fields)
        if called and _is_tail(scope, parent):
            tails.add(parents[parent])
            tail_lines.add(parent.lineno)
        else:
            other_lines.add(parent.lineno)
    waits = any(isinstance(node, _WAITS) and node not in tails for node in scope.flow)
    only_tails = not other_lines
    return Plan(fields, frozenset(tail_lines - other_lines), only_tails, only_tails and not waits)


def _is_tail(scope: Scope, call: ast.Call) -> bool:
    if len(call.args) != 1 or call.keywords or type(call.args[0]) is ast.Starred:
        return False
    parents = scope.tree.parents
    node = parents[call] if type(parents[call]) is ast.Await else call
    while type(parents[node]) is ast.IfExp and parents[node].test is not node:
        node = parents[node]
    returned = type(parents[node]) is ast.Return or parents[node] is scope.node
    return returned and not any(isinstance(n, _GUARDED) for n in scope.tree.ancestors(node, scope))


def _fields(scope: Scope, e: str, next: str) -> tuple[str, ...] | None:
    keys: dict[str, None] = {}
    for use in scope.uses.get(e, ()):
        parent = scope.tree.parents[use]
        if type(parent) is ast.Call and type(parent.func) is ast.Name:
            if parent.func.id == next and scope.tree.owner(parent.func) is scope:
                continue
            return None
        key = _key_read(use, parent, scope.tree.parents[parent])
        if key is None or not key.isidentifier():
            return None
        keys[key] = None
    return tuple(keys)


def _key_read(use: ast.Name, parent: Any, outer: Any) -> str | None:
    """Give the key in `e["key"]`, `e.get("key")` or `"key" in e`."""
    if type(parent) is ast.Subscript and type(parent.ctx) is ast.Load:
        return string(parent.slice)
    if type(parent) is ast.Attribute and parent.attr == "get":
        called = type(outer) is ast.Call and outer.func is parent and outer.args
        return string(outer.args[0]) if called else None
    if type(parent) is ast.Compare and parent.comparators == [use]:
        return string(parent.left) if isinstance(parent.ops[0], ast.In | ast.NotIn) else None
    return None
