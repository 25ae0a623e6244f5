"""Lists what a mod calls on `$`, and checks that `$` is used only in ways that can be listed."""

from collections.abc import Iterator

from modhost_abi.events.calls import CALLS
from modhost_abi.wire.scan import Scan
from modhost_worker.javascript.prepare import literals
from modhost_worker.javascript.prepare.exports import Export
from modhost_worker.javascript.prepare.flow import Flow, Role, table_call
from modhost_worker.javascript.prepare.literals import quoted
from modhost_worker.javascript.prepare.modules import LIBRARY
from modhost_worker.javascript.prepare.resolver import Resolver, bound, functions
from modhost_worker.javascript.prepare.syntax import AWAITED, Node

_SPELL_OUT = "write each call in full, as $.noun.method(...)"
_TABLE = "the value of next(e) at engine.create is"
_BIND_TABLE = "bind it with `const table = await next(e)`, and call through that"
_LIBRARY_CALLS = {"read": ["state.get"], "update": ["state.get", "state.set"]}
_MAX_ATOMS = 200  # Followed from one call.


class CallScan:
    """Fills the parts of a `Scan` that concern `$`."""

    def __init__(self, scan: Scan, flow: Flow, resolver: Resolver) -> None:
        self._scan = scan
        self._flow = flow
        self._resolver = resolver

    def collect(self) -> None:
        for reference in self._flow.references(Role.API):
            self._use_api(reference)
        for pattern in self._flow.patterns[Role.API]:
            if pattern.children:
                self._refuse(pattern, f"$ itself is bound to a name (destructured); {_SPELL_OUT}")
        self._collect_table()
        if self._flow.lost & {Role.API, Role.TABLE, Role.TABLE_NEXT}:
            self._guess()

    def _refuse(self, node: Node, message: str) -> None:
        self._scan.problems.append(node.problem(message, unless="calls"))

    def _use_api(self, api: Node) -> None:
        if noun := api.accessed():
            self._use_noun(noun)
        elif call := api.passed_to():
            self._use_library(call)
            self._check_helper(call)
        elif api.outward().parent.kind != "unary_expression":
            self._refuse(api, f"$ itself is bound to a name, spread or returned; {_SPELL_OUT}")

    def _use_noun(self, noun: Node) -> None:
        method = noun.accessed()
        if not _is_plain(noun) or (method and not _is_plain(method)):
            self._refuse(noun, f"a computed or optional member access on $; {_SPELL_OUT}")
        elif (name := literals.key(noun)) == "plugin":
            return
        elif not method:
            self._refuse(noun, f"$.{name} is used as a value; {_SPELL_OUT}")
        elif call := method.called():
            self._record(f"{name}.{literals.key(method)}", call)
        else:
            remedy = "call it, or wrap the call in an arrow function"
            self._refuse(noun, f"$.{name}.{literals.key(method)} is used as a value; {remedy}")

    def _check_helper(self, call: Node) -> None:
        """Refuse only a callee that is certainly of the wrong kind."""
        callee = root = call.children[0].inward()
        while root.kind == "member_expression":
            root = root.children[0]
        if root.kind != "identifier":
            return
        fault = "is not a function declared at the top of this file"
        remedy = "move the calls on $ into such a function, and pass it what else it needs"
        if root.binding:
            found = functions([self._resolver.certain(callee)])
            if callee is not root or not found:
                return
            if found[0].file is call.file and _is_top_level(root.binding.scope):
                return
            if found[0].file is not call.file:
                if found[0].kind != "arrow_function":
                    return
                fault = "is an imported arrow function"
                remedy = "declare it with `export function`"
        self._refuse(call, f"$ is passed to {quoted(callee.text)}, which {fault}; {remedy}")

    def _use_library(self, call: Node) -> None:
        for callee in self._resolver.possible(call.children[0]):
            if isinstance(callee, Export) and callee.path == LIBRARY:
                for name in _LIBRARY_CALLS.get(callee.name, ()):
                    self._scan.calls.append(name)
                    self._record_state(name, call.arguments[1:2])

    def _record(self, name: str, call: Node) -> None:
        scan, first = self._scan, call.arguments[:1]
        scan.calls.append(name)
        if name in ("env.get", "env.set"):
            if not first or (variable := literals.string(first[0])) is None:
                remedy = f'write the name out, as in $.{name}("HOME")'
                self._refuse(call, f"$.{name} takes a literal name as its first argument; {remedy}")
            else:
                (scan.env_reads if name == "env.get" else scan.env_writes).append(variable)
        elif name in ("state.get", "state.set"):
            self._record_state(name, first)
        elif name in ("process.run", "process.spawn"):
            for init in call.arguments[1:2] if name == "process.run" else first:
                scan.child_env += self._resolver.keys(init, "env")
        elif name in ("command.register", "tool.register") and first:
            names = scan.commands if name == "command.register" else scan.tools
            names += self._resolver.strings(first[0], "name")

    def _record_state(self, name: str, sources: list[Node]) -> None:
        found = self._scan.state_reads if name == "state.get" else self._scan.state_writes
        for reference in self._state_references(sources):
            plugins = self._resolver.strings(reference, "plugin")
            keys = self._resolver.strings(reference, "key")
            if plugins and keys:
                found += [(plugins[0], key) for key in keys]
            else:
                self._refuse(
                    reference,
                    f"$.{name} takes a reference whose plugin and key are string literals; "
                    "put the part that varies in its id",
                )

    def _state_references(self, sources: list[Node]) -> Iterator[Node]:
        """The `{plugin, key}` objects under any `atom`, `derive` and `memberOf`."""
        pending = list(sources)
        for _ in range(_MAX_ATOMS):
            if not pending:
                return
            for value in self._resolver.possible(pending.pop()):
                if not isinstance(value, Node):
                    continue
                if value.kind == "object":
                    yield value
                else:
                    pending += value.children if value.kind == "array" else value.arguments[:1]

    def _collect_table(self) -> None:
        for reference in self._flow.references(Role.TABLE_NEXT):
            if call := table_call(reference):
                self._check_table(call)
                self._use_table(call)
        for reference in self._flow.references(Role.TABLE):
            self._use_table(reference)
        for pattern in self._flow.patterns[Role.TABLE]:
            for entry in pattern.children:
                if entry.kind == "pair_pattern" and pattern.parent.kind == "variable_declarator":
                    self._check_renaming(entry)
                self._bind_noun(literals.key(entry), entry.get("value") or entry)

    def _check_table(self, call: Node) -> None:
        outer = call.outward(AWAITED)
        if outer.passed_to():
            self._refuse(call, f"{_TABLE} passed as an argument; {_BIND_TABLE}")
        elif outer.parent.kind == "expression_statement" and outer.inward() is not call:
            self._refuse(call, f"{_TABLE} discarded; return it, or {_BIND_TABLE}")

    def _check_renaming(self, entry: Node) -> None:
        whole = entry.parent.parent.get("value")
        if whole and whole.inward(AWAITED).kind == "call_expression":
            self._refuse(entry, f"{_TABLE} destructured under other names; {_BIND_TABLE}")

    def _use_table(self, table: Node) -> None:
        if noun := table.outward(AWAITED).accessed():
            self._use_table_noun(literals.key(noun), noun)
            self._bind_noun(literals.key(noun), noun.stored_in())

    def _bind_noun(self, name: str | None, target: Node | None) -> None:
        if binding := bound(target):
            for reference in binding.references:
                self._use_table_noun(name, reference)
        elif name and target and target.kind == "object_pattern":
            self._scan.calls += [f"{name}.{k}" for k in map(literals.key, target.children) if k]

    def _use_table_noun(self, name: str | None, noun: Node) -> None:
        method = noun.accessed()
        if name and name != "plugin" and method and (key := literals.key(method)):
            if call := method.called():
                self._record(f"{name}.{key}", call)
            else:
                self._scan.calls.append(f"{name}.{key}")

    def _guess(self) -> None:
        """`$` went where it cannot be followed, so list whatever looks like a call on it."""
        problems = len(self._scan.problems)
        for module in self._resolver.modules.values():
            for node in module.nodes:
                if node.kind == "call_expression":
                    self._use_library(node)
                    if name := _likely_call(node):
                        self._record(name, node)
        del self._scan.problems[problems:]  # A guess is no ground for refusing a mod.


def _likely_call(call: Node) -> str | None:
    """A call that the host knows, on anything; or any call on a parameter named like `$`."""
    method = call.children[0]
    if method.kind != "member_expression" or method.children[0].kind != "member_expression":
        return None
    noun = method.children[0]
    name, holder = f"{literals.key(noun)}.{literals.key(method)}", noun.children[0].binding
    is_named_so = holder and holder.is_parameter and holder.name in ("$", "_$")
    return name if name in CALLS or is_named_so else None


def _is_plain(access: Node) -> bool:
    return access.kind == "member_expression" and not access.get("optional_chain")


def _is_top_level(scope: Node) -> bool:
    return scope.parent is scope
