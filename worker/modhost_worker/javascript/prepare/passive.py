"""Whether a hook plainly only watches. Any doubt makes the answer no.

Each path must call `next(e)` once and return its result: either at once, or as a constant that is
declared in a block which nothing leaves except by returning it.
"""

from itertools import zip_longest

from modhost_worker.javascript.prepare import literals
from modhost_worker.javascript.prepare.flow import Flow, Role, next_call
from modhost_worker.javascript.prepare.resolver import bound
from modhost_worker.javascript.prepare.scopes import Binding, Scopes
from modhost_worker.javascript.prepare.syntax import AWAITED, CHOICES, LOGICAL, Node, branches

_MAX_NESTING = 50
_SETTLED = AWAITED | {"yield_expression"}
_NEXT_FACTS = frozenset({"budget", "event", "is", "origin", "signal"})
_STRAIGHT = frozenset(
    {"else_clause", "if_statement", "statement_block", "try_statement", "catch_clause"}
)
# A value inside one of these is looked at, and goes no further.
_LOOKS = frozenset({"binary_expression", "template_substitution", "unary_expression"})
_CARRIES = frozenset({"array", "object", "pair", "ternary_expression"})
_PURE_FUNCTIONS = frozenset({"Array.isArray", "Boolean", "JSON.stringify", "Number", "String"})
_PURE_METHODS = frozenset(
    {"endsWith", "includes", "join", "startsWith", "toFixed", "toLowerCase", "toString", "trim"}
)


def is_passive(hook: Node, scopes: Scopes, flow: Flow) -> bool:
    if len(hook.parameters) != 3 or hook in scopes.reading_arguments:
        return False
    _, event, next_ = (parameter.binding for parameter in hook.parameters)
    if not event or not next_ or any(b.reassigned or b.edited for b in (event, next_)):
        return False
    calls = [call for reference in next_.references if (call := next_call(reference))]
    return (
        all(next_call(reference) or _reads_fact(reference) for reference in next_.references)
        and all(_passes_on(call, event, hook) for call in calls)
        and _returns_what_next_gave(hook, calls, scopes, flow)
    )


def _reads_fact(reference: Node) -> bool:
    member = reference.accessed()
    return member is not None and literals.key(member) in _NEXT_FACTS


def _passes_on(call: Node, event: Binding, hook: Node) -> bool:
    if call.function is not hook or [a.inward().binding for a in call.arguments] != [event]:
        return False
    # A `catch` around a wait would take a failure from below, and go on another way.
    is_waited_for = call.outward(CHOICES).parent.kind != "return_statement"
    ancestors = _ancestors(call)
    return ancestors is not None and not any(
        node.kind == "finally_clause"
        or (is_waited_for and node.field == "body" and node.parent.get("handler"))
        for node in ancestors
    )


def _ancestors(node: Node) -> list[Node] | None:
    """Up to the function, or None if that is too far."""
    found, function = [], node.function
    while (node := node.parent) is not function:
        found.append(node)
        if len(found) > _MAX_NESTING:
            return None
    return found


def _returns_what_next_gave(hook: Node, calls: list[Node], scopes: Scopes, flow: Flow) -> bool:
    body, exits = hook.children[-1], scopes.exits[hook]
    results = scopes.results(hook)
    returns = [node for node in exits if node.kind == "return_statement"]
    if hook.is_generator:
        relays = {call.outward().parent for call in calls}
        yields = {node for node in exits if node.kind == "yield_expression"}
        if relays != yields or not all(node.get("star") for node in yields):
            return False
    if any(node.kind == "throw_statement" for node in exits) or not all(map(_is_final, returns)):
        return False
    if last := _last_relay(body):
        results = [*results, last]
    elif body.kind == "statement_block" and not _always_returns(body):
        return False
    returned = {leaf.inward(_SETTLED) for result in results for leaf in branches(result)}
    kept = set()
    for call, following in zip_longest(calls, calls[1:]):
        if call not in returned:
            result = _kept_result(call, following)
            if not result or not all(r in returned or _looks(r, flow) for r in result.references):
                return False
            kept.add(result)
    return all(node.binding in kept for node in returned - set(calls))


def _is_final(statement: Node) -> bool:
    """Whether a `return` has a value, and does not override another from a `finally`."""
    ancestors = _ancestors(statement)
    if ancestors is None or not statement.children:
        return False
    return not any(node.kind == "finally_clause" for node in ancestors)


def _last_relay(body: Node) -> Node | None:
    """A closing `yield* ...`: a stream that was read to its end stands without a `return`."""
    if body.children and (last := body.children[-1]).kind == "expression_statement":
        return last.children[0] if last.children[0].kind == "yield_expression" else None
    return None


def _always_returns(statement: Node) -> bool:
    pending = [statement]
    while pending:
        node = pending.pop()
        if node.kind in ("statement_block", "else_clause", "catch_clause") and node.children:
            pending.append(node.children[-1])
        elif node.kind == "if_statement" and node.get("alternative"):
            pending += node.children[1:]
        elif node.kind == "try_statement":
            pending += [child for child in node.children if child.field != "finalizer"]
        elif node.kind != "return_statement":
            return False
    return True


def _kept_result(call: Node, following: Node | None) -> Binding | None:
    """The constant that holds this call's result, if no other call can come after it."""
    target = call.outward(_SETTLED).stored_in()
    if not target or not (result := bound(target)) or result.reassigned or result.edited:
        return None
    declaration = target.parent.parent
    block, around = declaration.parent, _ancestors(declaration)
    if declaration.kind != "lexical_declaration" or around is None:
        return None
    if not all(node.kind in _STRAIGHT for node in around) or not _always_returns(block):
        return None
    return None if following and following.start < block.end else result


def _looks(reference: Node, flow: Flow) -> bool:
    """Whether this use of the result can neither change it nor let other code do so."""
    node = reference
    while member := node.accessed():
        node = member
    if node.called():
        return node is not reference and literals.key(node) in _PURE_METHODS
    is_part = node is not reference
    for _ in range(_MAX_NESTING):
        node = node.outward()
        holder = node.parent
        if node.field == "condition":
            return True
        if call := node.passed_to():
            return _is_pure(call) or (is_part and _is_api_call(call, flow))
        if holder.kind == "augmented_assignment_expression":
            return holder.operator == "+="
        if holder.kind not in _CARRIES and holder.operator not in LOGICAL:
            is_tagged = (
                holder.kind == "template_substitution" and holder.parent.field == "arguments"
            )
            return holder.kind in _LOOKS and not is_tagged
        node = holder
    return False


def _is_pure(call: Node) -> bool:
    callee = call.children[0]
    root = callee.children[0] if callee.children else callee
    return not root.binding and len(call.arguments) == 1 and callee.text in _PURE_FUNCTIONS


def _is_api_call(call: Node, flow: Flow) -> bool:
    """`$` copies its arguments out of the sandbox."""
    root = call.children[0]
    for _ in ("method", "noun"):
        if root.kind != "member_expression":
            return False
        root = root.children[0]
    return root.binding in flow.holders[Role.API]
