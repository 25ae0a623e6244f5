"""Says whether a generator hook goes straight from each `yield` to the next chunk of `next`."""

from modhost_worker.javascript.prepare.scopes import Scopes
from modhost_worker.javascript.prepare.syntax import Node
from modhost_worker.javascript.prepare.tail import next_of

_LOOPED = "for_in_statement", "right"


def only_loops(function: Node, scopes: Scopes) -> bool:
    next_ = next_of(function)
    if not (function.is_generator and next_):
        return False
    calls = [call for use in next_.references if (call := use.called())]
    if len(calls) != 1 or (loop := _loop_over(calls[0])) is None:
        return False
    yields = [each for each in scopes.exits[function] if each.kind == "yield_expression"]
    return all(not each.get("star") and _ends_a_round(each.parent, loop) for each in yields)


def _loop_over(call: Node) -> Node | None:
    """The one reader of the stream. A variable that holds it may also give its `result`."""
    stream = call
    if (name := call.stored_in()) and name.binding and not name.binding.reassigned:
        reads = [use for use in name.binding.references if not _is_result(use)]
        if len(reads) != 1:
            return None
        stream = reads[0]
    return stream.parent if (stream.parent.kind, stream.field) == _LOOPED else None


def _is_result(use: Node) -> bool:
    return (member := use.accessed()) is not None and member.text_of("property") == "result"


def _ends_a_round(statement: Node, loop: Node) -> bool:
    if statement.kind != "expression_statement":
        return False
    is_left = False
    while (parent := statement.parent) is not loop:
        if parent.kind == "statement_block":
            rest = parent.children[parent.children.index(statement) + 1 :][:1]
            is_left = is_left or bool(rest and _is_continue(rest[0]))
            if rest and not is_left:
                return False
        elif parent.kind not in ("if_statement", "else_clause"):
            return False
        statement = parent
    return True


def _is_continue(statement: Node) -> bool:
    return statement.kind == "continue_statement" and not statement.children
