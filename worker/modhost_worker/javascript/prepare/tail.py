"""Rewrites `return next(x)` to `next.tail(x)`, which saves entering the guest a second time."""

from collections.abc import Iterator

from modhost_worker.javascript.prepare.scopes import Binding, Scopes
from modhost_worker.javascript.prepare.syntax import AWAITED, Edit, Node, branches

# These have work left after a `return`: a handler, a finalizer, or an iterator to close.
_CLEANS_UP = frozenset({"try_statement", "for_in_statement"})


def next_of(function: Node) -> Binding | None:
    """A hook's third parameter, unless it is reassigned, and so may be something else."""
    next_ = function.parameters[2].binding if len(function.parameters) > 2 else None
    return None if next_ is None or next_.reassigned else next_


def is_only_a_hook(function: Node, hooks: set[Node]) -> bool:
    """Whatever else calls a function may look at its result."""
    names = [name for name in (function.get("name"), function.stored_in()) if name]
    is_declared = function.kind == "function_declaration" or function.stored_in()
    if not is_declared and function not in hooks:
        return False
    return all(
        name.binding
        and not name.binding.is_exported
        and not name.binding.reassigned
        and hooks.issuperset(name.binding.references)
        for name in names
    )


def tail_calls(function: Node, scopes: Scopes) -> Iterator[Node]:
    if function.is_generator:
        return
    next_ = next_of(function)
    if not next_ or next_.edited:
        return
    guarded = {function: False}
    for result in scopes.results(function):
        if _is_guarded(result, guarded):
            continue
        for call in branches(result):
            is_next = call.kind == "call_expression" and call.children[0].binding is next_
            if is_next and len(call.arguments) == 1 and call.arguments[0].kind != "spread_element":
                yield call


def _is_guarded(node: Node, known: dict[Node, bool]) -> bool:
    path = []
    while node not in known and node.kind not in _CLEANS_UP:
        path.append(node)
        node = node.parent
    known.update(dict.fromkeys(path, answer := known.get(node, True)))
    return answer


def rewrite(call: Node) -> Iterator[Edit]:
    name = call.children[0]
    yield Edit(name.end, name.end, b".tail")
    node = call
    while node.parent.kind in AWAITED:
        operand, node = node, node.parent
        if node.kind != "await_expression":
            continue
        if node.file.code.find(b"\n", node.start, operand.start) < 0:
            yield Edit(node.start, operand.start, b"")
        else:  # A line break straight after `return` would end the statement.
            yield Edit(node.start, operand.start, b"(")
            yield Edit(node.end, node.end, b")")
