"""Notes in each hook's own text what it can do without, for guest/hooks.js to read.

The note is a comment after the parenthesis that opens the parameters: `/*plan 1 tool,command*/`.
Its digit is 1 if `next` is used only for tail calls, 2 if for those and more, 3 for a generator
that `only_loops`, and otherwise 0. The names are all that is read of the event, or else `?`.
"""

from collections.abc import Iterator

from modhost_worker.javascript.prepare import literals
from modhost_worker.javascript.prepare.flow import ENGINE_CREATE, Flow, Role
from modhost_worker.javascript.prepare.looping import only_loops
from modhost_worker.javascript.prepare.modules import Module
from modhost_worker.javascript.prepare.resolver import Resolver, functions
from modhost_worker.javascript.prepare.scopes import Binding
from modhost_worker.javascript.prepare.syntax import AWAITED, Edit, Node
from modhost_worker.javascript.prepare.tail import is_only_a_hook, next_of, rewrite, tail_calls
from modhost_worker.javascript.prepare.wrappers import may_be_wrapped


def plan_hooks(flow: Flow, resolver: Resolver) -> None:
    if Role.ON in flow.lost:
        return
    hooks = {r.hook.inward() for r in flow.registrations() if r.hook and r.pattern != ENGINE_CREATE}
    is_wrapped = may_be_wrapped(flow, resolver)
    waits: dict[str, dict[Node, list[Node]]] = {}
    for function in set(functions([resolver.certain(hook) for hook in hooks])):
        module = resolver.modules[path := function.file.path]
        parameters = function.get("parameters")
        if not parameters or function in module.scopes.reading_arguments:
            continue
        is_ours = not is_wrapped and is_only_a_hook(function, hooks)
        tails = list(tail_calls(function, module.scopes)) if is_ours else []
        module.edits += (edit for call in tails for edit in rewrite(call))
        next_ = next_of(function) if tails else None
        only_tails = next_ is not None and len(next_.references) == len(tails)
        if only_tails:
            if path not in waits:
                waits[path] = _waits(module)
            module.edits += _without_async(function, waits[path].get(function, []), tails)
        loops = is_ours and only_loops(function, module.scopes)
        fields, digit = _fields(function), 1 if only_tails else 2 if tails else 3 if loops else 0
        note = f"/*plan {digit} {'?' if fields is None else ','.join(fields)}*/"
        module.edits.append(Edit(parameters.start + 1, parameters.start + 1, note.encode()))


def _waits(module: Module) -> dict[Node, list[Node]]:
    """Whatever may await, by function. A loop may, in a way that the tree hides."""
    found: dict[Node, list[Node]] = {}
    for node in module.nodes:
        if node.kind in ("await_expression", "for_in_statement"):
            function = node.function
            name = function.get("name") if function.kind == "method_definition" else None
            is_in_name = name is not None and node.start < name.end  # As in `{ [await x]() {} }`.
            found.setdefault(function.function if is_in_name else function, []).append(node)
    return found


def _without_async(function: Node, waits: list[Node], tails: list[Node]) -> Iterator[Edit]:
    """A promise costs more than a small hook does, and the runtime takes a plain value as well."""
    code, calls = function.file.code, set(tails)
    is_async = code.startswith((b"async ", b"async("), function.start)
    if is_async and all(each.inward(AWAITED) in calls for each in waits):
        yield Edit(function.start, function.start + len(b"async"), b"")


def _fields(function: Node) -> list[str] | None:
    _, *rest = function.parameters or [function]
    if any(each.kind == "rest_pattern" for each in function.parameters):
        return None
    names: list[str | None] = []
    if rest and rest[0].kind == "object_pattern":
        names = _keys(rest[0])
    elif rest:
        if not (e := rest[0].binding) or e.reassigned:
            return None
        next_ = next_of(function)
        names = [name for use in e.references for name in _read_by(use, next_)]
    plain = [name for name in names if name and name.isascii() and name.isidentifier()]
    return list(dict.fromkeys(plain)) if len(plain) == len(names) else None


def _read_by(use: Node, next_: Binding | None) -> list[str | None]:
    """None stands for any of the fields."""
    if member := use.accessed():
        return [None if member.called() else literals.key(member)]
    if (call := use.passed_to()) and call.kind == "call_expression" and len(call.arguments) == 1:
        is_next = next_ is not None and call.children[0].binding is next_
        return [] if is_next else [None]
    target = use.stored_in()
    is_declared = use.outward().parent.kind == "variable_declarator"
    return _keys(target) if is_declared and target and target.kind == "object_pattern" else [None]


def _keys(pattern: Node) -> list[str | None]:
    return [literals.key(entry) for entry in pattern.children]
