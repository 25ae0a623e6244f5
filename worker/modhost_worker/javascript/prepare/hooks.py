"""Lists a mod's hooks, and checks how it uses `on` and `next`."""

from collections.abc import Iterator

from modhost_abi.wire.scan import Problem, Scan, ScannedHook
from modhost_worker.javascript.prepare import literals
from modhost_worker.javascript.prepare.flow import (
    ENGINE_CREATE,
    Flow,
    OnCall,
    Role,
    method_call,
)
from modhost_worker.javascript.prepare.resolver import Resolver, functions
from modhost_worker.javascript.prepare.syntax import AWAITED, Node

_TIERS = ("user", "append", "builtin", "core")
_CHAIN_CATCH = "write on(...).catch(handler) as one statement"
_NO_ANSWER = (
    "this .catch handler returns nothing, so the failure stands; "
    "return a refusal, or next(e) to let the event through"
)
_STREAMS = "turn.step streams, so its hook must be an async generator; write async function*"


def collect_hooks(scan: Scan, flow: Flow, resolver: Resolver) -> None:
    for registration in flow.registrations():
        scan.problems += _faults(registration)
        if (pattern := registration.pattern) is None or not registration.hook:
            continue
        call = registration.call
        hook = ScannedHook(pattern, call.file.path, call.line, catches=bool(registration.catch))
        if registration.matcher and isinstance(data := resolver.data(registration.matcher), dict):
            hook.matcher = None if "$regex" in data else data
        for function in functions([resolver.certain(registration.hook)]):
            if pattern == "turn.step" and not function.is_generator:
                scan.problems.append(call.problem(_STREAMS))
        if (catch := registration.catch) and _answers_nothing(catch, resolver):
            scan.problems.append(Problem(catch.file.path, catch.line, _NO_ANSWER, warning=True))
        scan.hooks.append(hook)
    scan.problems += [*_shadows(flow, resolver), *_repeats(flow, resolver)]
    _collect_next(scan, flow, resolver)


def _answers_nothing(catch: Node, resolver: Resolver) -> bool:
    handlers = functions([resolver.certain(handler) for handler in catch.arguments[:1]])
    return any(
        all(map(_is_nothing, resolver.scopes(handler).results(handler)))
        for handler in handlers
        if not handler.is_generator
    )


def _is_nothing(result: Node) -> bool:
    """Also the likely slip `() => console.log(...)`, whose value is undefined."""
    node = result.inward(AWAITED)
    if node.kind == "call_expression":
        callee = node.text_of("function")
        return callee.startswith("console.") or callee.endswith(".ui.log")
    return node.kind in ("undefined", "null") or node.operator == "void"


def _faults(registration: OnCall) -> Iterator[Problem]:
    call, catch = registration.call, registration.catch
    if registration.pattern is None:
        yield call.problem(
            "the event name passed to on() is not a string literal; "
            'write one call for each event, as in on("tool.call", hook)',
            unless="events",
        )
    elif not registration.hook:
        yield call.problem("on() is given no hook; pass a function after the event name")
    if catch and registration.pattern == ENGINE_CREATE:
        yield catch.problem("an engine.create hook cannot have a .catch; use try inside the hook")
    value = catch or call
    if catch and method_call(catch, "catch"):
        yield catch.problem("a hook has more than one .catch; merge the handlers")
    elif value.stored_in() or value.passed_to() or value.accessed() or _is_element(value):
        yield call.problem(f"the value of on() is kept or read; {_CHAIN_CATCH}", unless="events")


def _is_element(value: Node) -> bool:
    return value.outward().parent.kind in ("array", "pair")


def _shadows(flow: Flow, resolver: Resolver) -> Iterator[Problem]:
    for binding in flow.holders[Role.ON]:
        for shadow in resolver.scopes(binding.scope).shadows[binding]:
            if shadow not in flow.holders[Role.ON]:
                message = f'"{binding.name}" is declared again (shadowed); rename the inner one'
                yield shadow.declaration.problem(message, unless="events")


def _repeats(flow: Flow, resolver: Resolver) -> Iterator[Problem]:
    """Only the calls that are sure to run whenever `register` does."""
    if Role.ON in flow.lost or not (on := next(iter(flow.holders[Role.ON]), None)):
        return
    exits = resolver.scopes(on.scope).exits[on.scope]
    seen = set()
    for registration in (OnCall(c) for r in on.references if (c := r.called())):
        call, pattern = registration.call, registration.pattern
        statement = (registration.catch or call).parent
        if exits and exits[0].start < call.start:
            return
        if statement.kind != "expression_statement" or statement.parent.parent is not on.scope:
            continue
        if pattern is not None and not registration.matcher:
            if pattern in seen:
                yield call.problem(
                    f"on({literals.quoted(pattern)}) is registered twice without a matcher; "
                    "merge the hooks, or give one the matcher {}"
                )
            seen.add(pattern)


def _collect_next(scan: Scan, flow: Flow, resolver: Resolver) -> None:
    for reference in flow.references(Role.NEXT):
        if (member := reference.accessed()) and literals.key(member) in ("trace", None):
            scan.reads_trace = True
        if call := method_call(reference, "to"):
            if (tier := _tier(call)) is None:
                remedy = 'write it out, as in next.to(e, "core")'
                scan.problems.append(call.problem(f"next.to takes a literal tier; {remedy}"))
            else:
                scan.next_to.append(tier)
    taken = {literals.key(entry) for p in flow.patterns[Role.NEXT] for entry in p.children}
    if Role.NEXT in flow.lost or taken & {"to", "trace"}:
        scan.reads_trace = True
        for module in resolver.modules.values():
            for node in module.nodes:
                if (call := method_call(node, "to")) and (tier := _tier(call)) in _TIERS:
                    scan.next_to.append(tier)


def _tier(call: Node) -> str | None:
    return literals.string(call.arguments[1]) if len(call.arguments) > 1 else None
