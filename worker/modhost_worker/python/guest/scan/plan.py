"""Finds the work that the pump can leave out for one hook without any code being able to tell."""

import ast
from dataclasses import replace
from itertools import pairwise
from typing import Any

from modhost_abi.python_sdk.port import Plan

from .flags import SourceFlags
from .looping import only_loops
from .reading import are_only_read
from .tree import Scope, string

# What may be read of `next` in a hook whose run ends early, at a tail call.
_INERT = frozenset({"event", "origin", "is_", "budget", "called", "error", "to"})
_NO_CALLS = _INERT - {"to"} | {"signal", "trace", "finish"}
# Leaving any of these may run code, which must wait for the result. A loop ends its generator.
_CLEANING = (ast.With, ast.AsyncWith, ast.For, ast.AsyncFor)
_GUARDED = (*_CLEANING, ast.Try, ast.TryStar)  # Without `finally`, these wait only for a rejection.
_NOT_DIRECT = "it awaits something other than next(...) and api calls, or has another use for next"
_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_WAITS = (ast.Await, ast.AsyncFor, ast.AsyncWith, ast.comprehension)


def hook_parameters(scope: Scope, flags: SourceFlags) -> tuple[str, str] | None:
    """Give the names of `e` and `next`, if all that is done with them is done by those names."""
    if scope.tree.reflects or flags.reads_frames:
        return None
    names = scope.parameters
    if len(names) < 3 or any(len(scope.bindings[name]) > 1 for name in names[1:3]):
        return None
    return names[1], names[2]


def plan_hook(scope: Scope, flags: SourceFlags) -> Plan:
    names = hook_parameters(scope, flags)
    if not names:
        return Plan(
            detour="it rebinds e or next, or code may reach its variables without their names"
        )
    e, next = names
    calls = _every_call(scope, next)
    spreads = _spreads(calls or [], e)
    fields = _fields(scope, e, next, spreads)
    plan = Plan(fields, patches=bool(spreads) and fields is not None)
    if yields := [node for node in scope.flow if isinstance(node, ast.Yield | ast.YieldFrom)]:
        return replace(plan, loops=only_loops(scope, yields, calls or []))
    relays = calls is not None and _keeps_results(scope, calls, flags)
    plan = _with_tails(replace(plan, relays=relays), scope, next)
    if flags.looks_at_tasks:
        return replace(plan, immediate=False, detour="its mod may look at asyncio's tasks")
    direct = _is_direct(scope, next, plan)
    read = _result_fields(scope, calls or [], plan) if direct and relays else None
    immediate = plan.immediate and not flags.uses_contexts
    detour = "" if immediate or direct else _NOT_DIRECT
    if direct and not plan.only_tails:
        plan = replace(plan, only_returns=all(_is_tail(scope, c, _CLEANING) for c in calls or []))
    return replace(plan, immediate=immediate, direct=direct, result_fields=read, detour=detour)


def _is_direct(scope: Scope, next: str, plan: Plan) -> bool:
    tree = scope.tree
    if type(scope.node) is not ast.AsyncFunctionDef:
        return False
    awaits: set[ast.AST] = set()
    for use in scope.uses.get(next, ()):
        match call := tree.parents[use]:
            case ast.Call(args=[given], keywords=[]) if (
                call.func is use and type(given) is not ast.Starred
            ):
                awaits.add(awaited := tree.parents[call])
                if tree.homes[use] is not scope or not (
                    type(awaited) is ast.Await or plan.only_tails
                ):
                    return False
            case _:
                return False
    waits = [node for node in scope.flow if isinstance(node, _WAITS) and node not in awaits]
    return all(_awaits_api(scope, node) for node in waits)


def _awaits_api(scope: Scope, node: ast.AST) -> bool:
    match node:
        case ast.Await(ast.Call(ast.Attribute(ast.Attribute(ast.Name(name) as api)))):
            is_api = name == scope.parameters[0] and scope.tree.owner(api) is scope
            return is_api and len(scope.bindings[name]) == 1
    return False


def _result_fields(scope: Scope, calls: list[ast.Call], plan: Plan) -> tuple[str, ...] | None:
    """Give the keys that are read of the result, if there is one and it has no other use than
    to be returned."""
    tree = scope.tree
    waited = [call for call in calls if call.lineno not in plan.tail_lines]
    if len(waited) != 1 or any(
        isinstance(each, _LOOPS) for each in tree.ancestors(waited[0], scope)
    ):
        return None
    awaited, uses = tree.parents[waited[0]], list[ast.Name]()
    match tree.parents[awaited]:
        case ast.Assign(targets=[ast.Name(name)]):
            if len(scope.bindings[name]) > 1:
                return None
            uses = scope.uses.get(name, [])
    keys = []
    for use in uses:
        if tree.homes[use] is scope and _is_returned(scope, use):
            continue
        parent = tree.parents[use]
        if (key := _key_read(use, parent, tree.parents[parent])) is None or not key.isidentifier():
            return None
        keys.append(key)
    return tuple(dict.fromkeys(keys))


def _every_call(scope: Scope, next: str) -> list[ast.Call] | None:
    """List the hook's own calls of `next`; None if there may be another way to the lower links."""
    calls = []
    for use in scope.uses.get(next, ()):
        parent = scope.tree.parents[use]
        if scope.tree.call_of(use) and scope.tree.homes[use] is scope:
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
        called = scope.tree.call_of(use)
        inert = type(parent) is ast.Attribute and parent.attr in _INERT
        if scope.tree.homes[use] is not scope or not (called or inert):
            return plan
        if called and _is_tail(scope, parent):
            tails.add(parents[parent])
            tail_lines.add(parent.lineno)
        else:
            other_lines |= {parent.lineno, getattr(parents[parent], "lineno", parent.lineno)}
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


def _keeps_results(scope: Scope, calls: list[ast.Call], flags: SourceFlags) -> bool:
    """Say whether the results of the calls are only ever read and returned."""
    tree, names = scope.tree, set()
    for call in calls:
        awaited = tree.parents[call]
        match awaited, tree.parents[awaited]:
            case _ if _is_returned(scope, awaited if type(awaited) is ast.Await else call):
                pass
            case ast.Await(), ast.Assign(targets=[ast.Name() as name]) if tree.owner(name) is scope:
                names.add(name.id)
            case _:
                return False
    uses = [use for name in names for use in scope.uses.get(name, ())]
    kept = [use for use in uses if tree.homes[use] is not scope or not _is_returned(scope, use)]
    return not any(map(scope.augments, names)) and (not kept or are_only_read(scope, kept, flags))


def _is_returned(scope: Scope, node: ast.AST) -> bool:
    parents = scope.tree.parents
    while type(parents[node]) is ast.IfExp and parents[node].test is not node:
        node = parents[node]
    return type(parents[node]) is ast.Return or parents[node] is scope.node


def _is_tail(scope: Scope, call: ast.Call, guards: tuple[type, ...] = _GUARDED) -> bool:
    if len(call.args) != 1 or call.keywords or type(call.args[0]) is ast.Starred:
        return False
    parents = scope.tree.parents
    node = parents[call] if type(parents[call]) is ast.Await else call
    outers = scope.tree.ancestors(node, scope)
    guarded = any(isinstance(each, guards) or getattr(each, "finalbody", None) for each in outers)
    return (_is_returned(scope, node) or _is_returned_next(scope, node)) and not guarded


def _is_returned_next(scope: Scope, node: ast.AST) -> bool:
    """Say whether this is `name = await ...`, then `return name`, with no other use of it."""
    parents = scope.tree.parents
    match node, statement := parents[node]:
        case ast.Await(), ast.Assign(targets=[ast.Name(name) as target]):
            uses = scope.uses.get(name, []) if scope.tree.owner(target) is scope else []
            if len(uses) == 1 and type(ending := parents[uses[0]]) is ast.Return:
                blocks = (getattr(parents[statement], part, ()) for part in ("body", "orelse"))
                return any((statement, ending) in pairwise(block) for block in blocks)
    return False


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
