"""Follows `on` from `register`, and `api` and `next` from each hook, to every place they reach."""

import ast
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from .tree import Scope, Tree, last_name, string
from .values import NotLiteral, Target, TooTangled, Values, argument, literal_matcher

if TYPE_CHECKING:
    from ..sources import Sources

Visit = Callable[[Tree, ast.Name], None]

_MOST_PROBLEMS = 50
_PROBLEM_FIELDS = "warning", "unless", "file", "line", "message"  # Sorted so, the gravest lead.
_LISTS = "calls env_reads env_writes child_env state_reads state_writes commands tools next_to"
_IN_FULL = "write each call in full, as {0}.noun.method(...)"
_OWN_FUNCTION = "a function or method defined in this mod's files"
_NO_ANSWER = (
    "this .catch handler returns nothing, so the failure stands; "
    "return a refusal, or `await next(e)` to let the event through"
)


class Scanner:
    def __init__(self, sources: "Sources") -> None:
        self._sources = sources
        self._values = Values(sources)
        self._found: dict[str, set[Any]] = {name: set() for name in _LISTS.split()}
        self._problems: dict[tuple[bool, str, str, int, str], None] = {}
        self._reads_trace = False
        self._followed: set[tuple[Scope, str, Visit]] = set()
        # By the call of `on`: its tree, what is reported of it, and the hook as it is written.
        self._hooks: dict[ast.AST, tuple[Tree, dict[str, Any], ast.AST]] = {}
        self._path = sources.entry

    def run(self) -> dict[str, Any]:
        try:
            self._parse()
            if not self._problems:
                self._follow_register()
        except SyntaxError as error:
            self._syntax_error(error)
        except (RecursionError, TooTangled):
            self._report(self._path, 0, "the code nests too deeply to be checked; flatten it")
        except MemoryError:
            self._sources.drop_trees()
            remedy = "split or flatten the file, or raise Limits.memory_bytes"
            self._report(self._path, 0, f"the code is too large or too deep to parse; {remedy}")
        trees = self._sources.trees.values()
        return {
            "hooks": [hook for _, hook, _ in self._hooks.values() if hook["pattern"]],
            **{name: sorted(found) for name, found in self._found.items()},
            "reads_trace": self._reads_trace or any(map(_may_read_trace, trees)),
            "problems": [
                dict(zip(_PROBLEM_FIELDS, problem, strict=True))
                for problem in sorted(self._problems)[:_MOST_PROBLEMS]
            ],
        }

    def _report(
        self, path: str, line: int, message: str, unless: str = "", warning: bool = False
    ) -> None:
        self._problems[warning, unless, path, line, message[:500]] = None

    def _problem(self, tree: Tree, node: Any, message: str, unless: str = "") -> None:
        self._report(tree.path, node.lineno, message, unless)

    def _syntax_error(self, error: SyntaxError) -> None:
        message = f"{type(error).__name__}: {error.msg}"
        self._report(error.filename or self._path, error.lineno or 0, message)

    def _parse(self) -> None:
        """Parse the entry, and the mod's own modules that it imports."""
        sources = self._sources
        queue, seen = [sources.entry], {sources.entry}
        for self._path in queue:
            try:
                tree = sources.tree(self._path)
            except SyntaxError as error:
                self._syntax_error(error)
                continue
            except ValueError as error:  # Such as a lone surrogate in a docstring.
                self._report(self._path, 0, f"it cannot be compiled: {error}")
                continue
            for alias in tree.imports:
                for path in sources.own_files(f"{self._values.imported(tree, alias)}.{alias.name}"):
                    if path not in seen:
                        seen.add(path)
                        queue.append(path)
        self._path = sources.entry

    def _follow_register(self) -> None:
        targets = self._values.exported_functions(self._sources.entry_module, "register")
        if not targets:
            self._report(self._path, 0, "there is no register function; add `def register(on):`")
        for target in targets:
            self._enter(target, 0, self._visit_on)
        self._check_shadowing()
        for tree, hook, function in list(self._hooks.values()):
            self._follow_hook(tree, hook, function)
        for tree in list(self._sources.trees.values()):
            for attribute in tree.attributes.get("catch", ()):
                self._follow_handler(tree, attribute)

    # Following a parameter

    def _enter(self, target: Target, place: int | str, visit: Visit) -> bool:
        """Visit the uses of the parameter at a position, or of a name. False if there is none."""
        scope = target.scope
        if isinstance(place, int):
            place = "".join(scope.parameters[place + target.bound :][:1])
        if type(scope.bindings.get(place, [None])[0]) is not ast.arg:
            return False
        if (scope, place, visit) not in self._followed:
            self._followed.add((scope, place, visit))
            for use in scope.uses.get(place, ()):
                visit(scope.tree, use)
        return True

    def _follow_argument(self, tree: Tree, use: ast.Name, visit: Visit) -> bool:
        """If a name is passed to a function, follow it there. False if that cannot be done."""
        parent = tree.parents[use]
        call = tree.parents[parent] if type(parent) is ast.keyword else parent
        if type(call) is not ast.Call or call.func is use:
            return False
        function, given = call.func, call.args
        if last_name(function) == "partial" and given and given[0] is not use:
            function, given = given[0], given[1:]
        self._values.spend(len(given))
        place = parent.arg if call is not parent else given.index(use)
        if place is None or (call is parent and ast.Starred in map(type, given[:place])):
            return False
        entered = [self._enter(to, place, visit) for to in self._values.functions(tree, function)]
        # A decorator's wrapper calls what it wraps, and that is followed in its own right.
        wrapped = type(function) is ast.Name and tree.owner(function) in self._values.decorators
        return any(entered) or wrapped

    # on

    def _visit_on(self, tree: Tree, use: ast.Name) -> None:
        if call := tree.call_of(use):
            self._register(tree, call)
        elif not self._follow_argument(tree, use, self._visit_on):
            message = f'"{use.id}" is used as a value; call it, or pass it to {_OWN_FUNCTION}'
            self._problem(tree, use, message, "events")

    def _register(self, tree: Tree, call: ast.Call) -> None:
        pattern = string(argument(call, 0, "pattern"))
        matcher, parent = argument(call, 1, "matcher"), tree.parents[call]
        function: ast.AST | None = argument(call, 2, "hook")
        if call in getattr(parent, "decorator_list", ()):
            function = parent
        elif tree.call_of(call) and parent.args:
            function = parent.args[0]
        elif function is None and len(call.args) == 2:
            matcher, function = None, matcher
        if pattern is None:
            remedy = 'spell it out, as in on("tool.call")'
            message = f"the event name passed to on() is not a string literal; {remedy}"
            self._problem(tree, call, message, "events")
        if function is None:
            message = f'on("{pattern or "..."}") has no hook; pass one, or write @on(...)'
            self._problem(tree, call, message, "events")
        else:
            hook = {"pattern": pattern, "file": tree.path, "line": call.lineno}
            if type(matcher) is ast.Dict:
                with suppress(NotLiteral):
                    hook["matcher"] = literal_matcher(matcher)
            self._hooks[call] = tree, hook, function
            self._values.registrations.add(call)

    def _check_shadowing(self) -> None:
        holders = {(scope, name) for scope, name, _ in self._followed}
        names = {name for _, name in holders}
        for tree in self._sources.trees.values():
            for scope in tree.scopes.values():
                for name in names & scope.bindings.keys():
                    if (scope, name) in holders:
                        again = scope.bindings[name][1:]
                    else:
                        hides = scope.outer and (scope.outer.owner(name), name) in holders
                        again = (
                            scope.bindings[name]
                            if hides and type(scope.node) is not ast.ClassDef
                            else []
                        )
                    for node in again:
                        message = f'"{name}" is declared again (shadowed); use another name'
                        self._problem(tree, node, message, "events")

    # Hooks and handlers

    def _follow_hook(self, tree: Tree, hook: dict[str, Any], function: ast.AST) -> None:
        targets = self._values.functions(tree, function)
        if not targets:
            call = f'on("{hook["pattern"] or "..."}")'
            message = f"the hook of {call} cannot be found; pass {_OWN_FUNCTION}"
            self._report(tree.path, hook["line"], message, "calls")
        elif not any(map(_takes_three, targets)):
            self._report(tree.path, hook["line"], "a hook takes three parameters: (api, e, next)")
        for target in targets:
            self._enter(target, 0, self._visit_api)
            self._enter(target, 2, self._visit_next)
            if hook["pattern"] == "engine.create":
                self._enter(target, 2, self._visit_creating_next)

    def _follow_handler(self, tree: Tree, catch: ast.Attribute) -> None:
        parent = tree.parents[catch]
        called = tree.call_of(catch) and parent.args
        if not called and catch not in getattr(parent, "decorator_list", ()):
            parent = None
        hooks = [self._hooks[call][1] for call in self._registrations_of(tree, catch.value)]
        for hook in hooks:
            hook["catches"] = True
        if parent:
            targets = self._values.functions(tree, parent.args[0] if called else parent)
            for target in targets:
                self._enter(target, 0, self._visit_api)
                self._enter(target, 2, self._visit_next)
            if hooks and targets and not any(_answers(target.scope) for target in targets):
                self._report(tree.path, catch.lineno, _NO_ANSWER, warning=True)

    def _registrations_of(self, tree: Tree, node: Any) -> list[ast.AST]:
        if type(node) is ast.Name and (owner := tree.owner(node)):
            # Hooks are often all named alike; the nearest one above is meant.
            bindings: list[Any] = owner.bindings.get(node.id, [])
            self._values.spend(len(bindings) // 16)
            node = next((b for b in reversed(bindings) if b.lineno < node.lineno), None)
            if type(node) is ast.Name:
                node = getattr(tree.parents[node], "value", None)
        candidates = [node, getattr(node, "func", None), *getattr(node, "decorator_list", ())]
        return [call for call in candidates if call in self._hooks]

    # api

    def _visit_api(self, tree: Tree, use: ast.Name) -> None:
        noun = tree.parents[use]
        method = tree.parents[noun]
        in_full = _IN_FULL.format(use.id)
        if type(noun) is not ast.Attribute:
            if not self._follow_argument(tree, use, self._visit_api):
                remedy = f"{in_full}, or pass {use.id} to {_OWN_FUNCTION}"
                self._problem(tree, use, f"{use.id} {_misuse(noun)}; {remedy}", "calls")
        elif noun.attr == "plugin" and isinstance(method, ast.Attribute | ast.Subscript):
            pass
        elif type(method) is not ast.Attribute:
            self._problem(tree, use, f"{use.id}.{noun.attr} is used as a value; {in_full}", "calls")
        elif not (call := tree.call_of(method)):
            name = f"{use.id}.{noun.attr}.{method.attr}"
            message = f"{name} is used as a value; call it, in a lambda if need be"
            self._problem(tree, use, message, "calls")
        else:
            self._record_call(tree, call, f"{noun.attr}.{method.attr}")

    def _record_call(self, tree: Tree, call: ast.Call, name: str) -> None:
        found = self._found
        found["calls"].add(name)
        noun = name.partition(".")[0]
        access = f"{noun}_reads" if name.endswith(".get") else f"{noun}_writes"
        if name in ("env.get", "env.set"):
            if (variable := string(argument(call, 0, "name"))) is None:
                message = f"api.{name} takes a literal name as its first argument"
                self._problem(tree, call, message, "calls")
            else:
                found[access].add(variable)
        elif name in ("state.get", "state.set"):
            reference = tuple(self._values.field(tree, call, key) for key in ("plugin", "key"))
            if None in reference:
                shape = '{"plugin": "...", "key": "..."}, in place or as a constant'
                message = f"api.{name} takes a literal plugin and key: {shape}"
                self._problem(tree, call, message, "calls")
            else:
                found[access].add(reference)
        elif name in ("process.run", "process.spawn"):
            init = (
                argument(call, 1, "init") if name == "process.run" else argument(call, 0, "input")
            )
            found["child_env"] |= self._values.keys(tree, call, "env")
            found["child_env"] |= self._values.keys(tree, init, "env")
        elif name in ("command.register", "tool.register"):
            found[f"{noun}s"] |= {self._values.field(tree, call, "name")} - {None}

    # next

    def _visit_next(self, tree: Tree, use: ast.Name) -> None:
        parent = tree.parents[use]
        if type(parent) is not ast.Attribute:
            if not tree.call_of(use) and not self._follow_argument(tree, use, self._visit_next):
                self._reads_trace = True
        elif parent.attr == "to":
            call = tree.call_of(parent)
            if call and (tier := string(argument(call, 1, "tier"))) is not None:
                self._found["next_to"].add(tier)
            else:
                self._problem(tree, use, 'next.to takes a literal tier, as in next.to(e, "core")')

    def _visit_creating_next(self, tree: Tree, use: ast.Name) -> None:
        if type(awaited := tree.parents[tree.parents[use]]) is ast.Await:
            self._visit_table(tree, awaited)

    def _visit_table(self, tree: Tree, node: Any, path: tuple[str, ...] = ()) -> None:
        """Record `base.store.get` and `base["store"]["get"]`, where `base` is what `next` gave."""
        self._values.spend()
        parent = tree.parents[node]
        if len(path) == 2:
            if tree.call_of(node):
                self._record_call(tree, parent, ".".join(path))
            else:
                self._found["calls"].add(".".join(path))
        elif isinstance(parent, ast.Attribute | ast.Subscript):
            key = parent.attr if isinstance(parent, ast.Attribute) else string(parent.slice)
            if key and type(parent.ctx) is ast.Load and (path or key not in vars(dict)):
                self._visit_table(tree, parent, (*path, key))
        elif type(parent) is ast.Assign and type(name := parent.targets[0]) is ast.Name:
            owner = tree.owner(name)
            for use in owner.uses.get(name.id, ()) if owner else ():
                self._visit_table(tree, use, path)
        elif type(node) is ast.Name and not path:
            self._follow_argument(tree, node, self._visit_table)


def _answers(handler: Scope) -> bool:
    """Say whether a function may give anything but None."""
    if any(isinstance(node, ast.Yield | ast.YieldFrom) for node in handler.flow):
        return True
    return not all(type(node) is ast.Constant and node.value is None for node in handler.results)


def _takes_three(target: Target) -> bool:
    scope = target.scope
    return len(scope.parameters) - target.bound >= 3 or bool(
        scope.node.args.vararg or not target.plain
    )


def _misuse(parent: ast.AST) -> str:
    if isinstance(parent, ast.Subscript):
        return "is indexed"
    if isinstance(parent, ast.Call | ast.keyword):
        return "is passed to a function that the scan cannot follow"
    if isinstance(parent, ast.Assign | ast.AnnAssign | ast.NamedExpr):
        return "itself is bound to a name"
    return "is used as a value"


def _may_read_trace(tree: Tree) -> bool:
    """The scan does not find every hook, so `.trace` counts on whatever could be a `next`. That
    is no global, and its trace is not called or set."""
    for node in tree.attributes.get("trace", ()):
        owner = node.value
        is_global = type(owner) is ast.Name and tree.owner(owner) in (None, tree.top)
        is_called = tree.call_of(node)
        if type(node.ctx) is ast.Load and not is_global and not is_called:
            return True
    return False
