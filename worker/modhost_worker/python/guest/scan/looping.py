"""Says whether a generator hook goes straight from each `yield` to the next chunk of `next`."""

import ast
from collections.abc import Iterable

from .tree import Scope


def only_loops(hook: Scope, yields: Iterable[ast.AST], calls: list[ast.Call]) -> bool:
    """`calls` are all of its calls of `next`."""
    if len(calls) != 1 or (loop := _loop_over(hook, calls[0])) is None:
        return False
    statements = (hook.tree.parents[each] for each in yields)
    return all(type(each) is ast.Expr and _ends_a_round(hook, each, loop) for each in statements)


def _loop_over(hook: Scope, call: ast.Call) -> ast.AsyncFor | None:
    """The one reader of the stream. A variable that holds it may also give its `result`."""
    parents = hook.tree.parents
    stream: ast.AST = call
    match parents[call]:
        case ast.Assign(targets=[ast.Name(name) as target]) if hook.tree.owner(target) is hook:
            uses = hook.uses.get(name, [])
            reads = [use for use in uses if getattr(parents[use], "attr", "") != "result"]
            if len(hook.bindings[name]) > 1 or len(reads) != 1:
                return None
            stream = reads[0]
    loop = parents[stream]
    return loop if type(loop) is ast.AsyncFor and loop.iter is stream else None


def _ends_a_round(hook: Scope, statement: ast.AST, loop: ast.AsyncFor) -> bool:
    parents, is_left = hook.tree.parents, False
    while True:
        parent = parents[statement]
        if parent is not loop and type(parent) not in (ast.If, ast.match_case):
            return False
        block = parent.body if statement in parent.body else parent.orelse
        rest = block[block.index(statement) + 1 :]
        if rest and not (is_left := is_left or type(rest[0]) is ast.Continue):
            return False
        if parent is loop:
            return block is loop.body
        statement = parents[parent] if type(parent) is ast.match_case else parent
