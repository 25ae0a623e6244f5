"""Finds the work that the pump can leave out for one hook without any code being able to tell."""

import ast
from dataclasses import replace
from typing import Any

from modhost_abi.pymod.port import Plan

from .reading import is_only_read
from .tree import Scope, string

# What may be read of `next` in a hook whose run ends early, at a tail call.
_INERT = frozenset({"event", "origin", "is_", "budget", "called", "error", "to"})
_NO_CALLS = _INERT - {"to"} | {"signal", "trace", "finish"}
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
    calls = _every_call(scope, next)
    spreads = _spreads(calls or [], e)
    fields = _fields(scope, e, next, spreads)
    plan = Plan(fields, patches=bool(spreads) and fields is not None)
    if any(isinstance(node, ast.Yield | ast.YieldFrom) for node in scope.flow):
        return plan
    relays = calls is not None and all(_keeps_result(scope, call) for call in calls)
    return _with_tails(replace(plan, relays=relays), scope, next)


def _every_call(scope: Scope, next: str) -> list[ast.Call] | None:
    """List the hook's own calls of `next`; None if there may be another way to the lower links."""
    calls = []
    for use in scope.uses.get(next, ()):
        parent = scope.tree.parents[use]
        if type(parent) is ast.Call and parent.func is use and scope.tree.homes[use] is scope:
            calls.append(parent)
        elif type(parent) is not ast.Attribute or parent.attr not in _NO_CALLS:
            return None
    return calls


def _with_tails(plan: Plan, scope: Scope, next: str) -> Plan:
    parents = scope.tree.parents
    tails: set[ast.AST] = set()
    tail_lines, other_lines = set(), set()
    for use in scope.uses.get(next, ()):
        parent = parents[use]
        called = type(parent) is ast.Call and parent.func is use
        inert = type(parent) is ast.Attribute and parent.attr in _INERT
        if scope.tree.homes[use] is not scope or not (called or inert):
            return plan
        if called and _is_tail(scope, parent):
            tails.add(parents[parent])
            tail_lines.add(parent.lineno)
        else:
            other_lines.add(parent.lineno)
    waits = any(isinstance(node, _WAITS) and node not in tails for node in scope.flow)
    return replace(
        plan,
        tail_lines=frozenset(tail_lines - other_lines),
        only_tails=not other_lines,
        immediate=not other_lines and not waits,
    )


def _spreads(calls: list[ast.Call], e: str) -> set[ast.AST]:
    """Give the `e` of each `next({**e, ...})`, provided that the other calls are `next(e)`."""
    found: set[ast.AST] = set()
    for call in calls:
        given = call.args[0] if len(call.args) == 1 and not call.keywords else None
        if type(given) is ast.Dict and given.keys[:1] == [None]:
            found.add(given := given.values[0])
        if type(given) is not ast.Name or given.id != e:
            return set()
    return found


def _keeps_result(scope: Scope, call: ast.Call) -> bool:
    """Say whether the result of a call is only ever read and returned."""
    tree = scope.tree
    awaited = tree.parents[call]
    if _is_returned(scope, awaited if type(awaited) is ast.Await else call):
        return True
    match awaited, tree.parents[awaited]:
        case ast.Await(), ast.Assign(targets=[ast.Name() as name]) if tree.owner(name) is scope:
            if any(type(tree.parents.get(at)) is not ast.Assign for at in scope.bindings[name.id]):
                return False  # `|=` changes it in place.
            return all(
                is_only_read(scope, use) or (tree.homes[use] is scope and _is_returned(scope, use))
                for use in scope.uses.get(name.id, ())
            )
    return False


def _is_returned(scope: Scope, node: ast.AST) -> bool:
    parents = scope.tree.parents
    while type(parents[node]) is ast.IfExp and parents[node].test is not node:
        node = parents[node]
    return type(parents[node]) is ast.Return or parents[node] is scope.node


def _is_tail(scope: Scope, call: ast.Call) -> bool:
    if len(call.args) != 1 or call.keywords or type(call.args[0]) is ast.Starred:
        return False
    parents = scope.tree.parents
    node = parents[call] if type(parents[call]) is ast.Await else call
    guarded = any(isinstance(outer, _GUARDED) for outer in scope.tree.ancestors(node, scope))
    return _is_returned(scope, node) and not guarded


def _fields(scope: Scope, e: str, next: str, spreads: set[ast.AST]) -> tuple[str, ...] | None:
    keys: dict[str, None] = {}
    for use in scope.uses.get(e, ()):
        if use in spreads:
            continue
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
