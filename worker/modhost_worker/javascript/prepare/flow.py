"""Finds the names that hold `on`, `$`, `next` and the table that `engine.create` builds.

It starts from the first parameter of `register`, and follows each of them into the functions that
it is handed to. Where one goes out of sight, its role is noted in `lost`.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

from modhost_worker.javascript.prepare import literals
from modhost_worker.javascript.prepare.exports import Export
from modhost_worker.javascript.prepare.resolver import Resolver, Value, bound, functions
from modhost_worker.javascript.prepare.scopes import Binding
from modhost_worker.javascript.prepare.syntax import AWAITED, CHOICES, Node

ENGINE_CREATE = "engine.create"
_ROUNDS = 8


class Role(Enum):
    ON = auto()
    API = auto()
    NEXT = auto()
    TABLE_NEXT = auto()  # The `next` of an `engine.create` hook.
    TABLE = auto()


@dataclass(frozen=True)
class OnCall:
    """One call of `on`."""

    call: Node

    @property
    def pattern(self) -> str | None:
        return literals.string(self.call.arguments[0]) if self.call.arguments else None

    @property
    def matcher(self) -> Node | None:
        return self.call.arguments[1] if len(self.call.arguments) > 2 else None

    @property
    def hook(self) -> Node | None:
        return self.call.arguments[-1] if len(self.call.arguments) > 1 else None

    @property
    def catch(self) -> Node | None:
        """The call of `.catch` that is chained onto it."""
        return method_call(self.call, "catch")


def method_call(holder: Node, *names: str) -> Node | None:
    member = holder.accessed()
    return member.called() if member and literals.key(member) in names else None


def table_call(reference: Node) -> Node | None:
    return reference.called() or method_call(reference, "tail", "to")


def _takes_table_nowhere(table: Node) -> bool:
    if call := table.passed_to():
        return call.text_of("function") in ("Object.hasOwn", "Object.keys")
    holder = table.outward(CHOICES)
    is_returned = holder.field == "body" or holder.parent.kind == "return_statement"
    return bool(is_returned or table.accessed() or table.parent.kind == "expression_statement")


class Flow:
    def __init__(self, resolver: Resolver, register: Export, lost: set[Role]) -> None:
        self.holders: dict[Role, dict[Binding, None]] = {role: {} for role in Role}
        # Destructuring patterns that receive one in place of a name.
        self.patterns: dict[Role, dict[Node, None]] = {role: {} for role in Role}
        self.lost = lost
        self._resolver = resolver
        self._uses: list[tuple[Role, Node]] = []
        self._handed_to: dict[Node, dict[Binding, None]] = defaultdict(dict)
        self._enter(resolver.possible(register), [(0, Role.ON)])
        self._settle()
        if Role.ON in self.lost:
            for binding in self.parameters():
                if binding.name == "on":
                    self._hold(binding, Role.ON)
            self._settle()

    def references(self, role: Role) -> Iterator[Node]:
        for binding in self.holders[role]:
            yield from binding.references

    def parameters(self) -> Iterator[Binding]:
        for module in self._resolver.modules.values():
            for names in module.scopes.declared.values():
                yield from (binding for binding in names.values() if binding.is_parameter)

    def registrations(self) -> Iterator[OnCall]:
        """In the order written, with a helper's at the place where the helper is called."""
        pending: list[Binding | Node] = [*reversed(self.holders[Role.ON])]
        seen = set()
        while pending:
            if (item := pending.pop()) in seen:
                continue
            seen.add(item)
            if isinstance(item, Binding):
                pending += reversed(item.references)
            elif call := item.called():
                yield OnCall(call)
            else:
                pending += reversed(self._handed_to[item])

    def _settle(self) -> None:
        # What a wrapper calls is known only once each of its own callers has been seen.
        lost_before = set(self.lost)
        for _ in range(_ROUNDS):
            self.lost = set(lost_before)
            known = len(self._resolver.known_calls)
            for role, reference in self._uses:  # Grows on the way.
                self._follow(role, reference)
            if known == len(self._resolver.known_calls):
                return
        self.lost.update(Role)

    def _follow(self, role: Role, reference: Node) -> None:
        if role is Role.ON and (call := reference.called()):
            self._register(OnCall(call))
        elif role is Role.TABLE_NEXT and (call := table_call(reference)):
            self._follow_table(call)
        elif not (reference.called() or reference.accessed()):
            self._hand_on(role, reference)

    def _register(self, registration: OnCall) -> None:
        roles = [(0, Role.API), (2, Role.NEXT)]
        if handlers := registration.catch:
            for handler in handlers.arguments[:1]:
                self._enter(self._resolver.possible(handler), roles)
        if registration.pattern == ENGINE_CREATE:
            roles.append((2, Role.TABLE_NEXT))
        if registration.hook:
            self._enter(self._resolver.possible(registration.hook), roles)

    def _follow_table(self, call: Node) -> None:
        if then := method_call(call, "then"):
            for callback in then.arguments[:1]:
                self._enter(self._resolver.possible(callback), [(0, Role.TABLE)])
        else:
            self._hand_on(Role.TABLE, call)

    def _hand_on(self, role: Role, value: Node) -> None:
        outer = value.outward(AWAITED)
        if role is Role.TABLE:
            if outer.parent.kind == "spread_element" and outer.parent.parent.kind == "object":
                outer = outer.parent.parent.outward()
            if _takes_table_nowhere(outer):
                return
        if call := outer.passed_to():
            callees = self._resolver.possible(call.children[0])
            if callees and all(isinstance(callee, Export) for callee in callees):
                return  # The library's `read` and `update` keep nothing.
            position = bisect_left(call.arguments, outer.start, key=lambda node: node.start)
            for function in functions(callees):
                self._resolver.bind(function, call)
            self._handed_to[value].update(dict.fromkeys(self._enter(callees, [(position, role)])))
        elif target := outer.stored_in():
            self._handed_to[value].update(dict.fromkeys(self._receive(target, role)))
        elif outer.parent.kind != "unary_expression":
            self.lost.add(role)

    def _enter(self, callees: list[Value], roles: list[tuple[int, Role]]) -> list[Binding]:
        """Give each role to the parameter at its position, in each function that may be called."""
        found = functions(callees)
        receivers = []
        for position, role in roles:
            if not found or len(found) < len(callees):
                self.lost.add(role)
            for function in found:
                if function in self._resolver.scopes(function).reading_arguments:
                    self.lost.add(role)
                if position < len(parameters := function.parameters):
                    receivers += self._receive(parameters[position], role)
                elif parameters and parameters[-1].kind == "rest_pattern":
                    self.lost.add(role)
        return receivers

    def _receive(self, target: Node, role: Role) -> list[Binding]:
        if target.kind == "object_pattern":
            self.patterns[role][target] = None
            last = target.children[-1] if target.children else target
            if last.kind != "rest_pattern":
                return []
            target = last.children[0]
        if not (binding := bound(target)):
            self.lost.add(role)
            return []
        self._hold(binding, role)
        return [binding]

    def _hold(self, binding: Binding, role: Role) -> None:
        if binding not in self.holders[role]:
            self.holders[role][binding] = None
            self._uses += [(role, reference) for reference in binding.references]
            if binding.is_exported:
                self.lost.add(role)
